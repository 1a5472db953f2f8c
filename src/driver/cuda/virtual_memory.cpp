#include "driver/cuda/virtual_memory.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

CUmemAllocationProp memory_on(const cuda_library& cuda, CUdevice device) {
  int reached_by_networks = 0;
  cuda.cuDeviceGetAttribute_(&reached_by_networks,
                             CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device);
  CUmemAllocationProp memory{};
  memory.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  memory.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  memory.allocFlags.gpuDirectRDMACapable = reached_by_networks != 0 ? 1 : 0;
  return memory;
}

CUresult open_to(const cuda_library& cuda, CUdevice device, std::span<std::byte> addresses) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuda.cuMemSetAccess_(address_of(addresses.data()), addresses.size(), &access, 1);
}

}  // namespace

std::optional<std::string> probe_virtual_memory(const cuda_library& cuda, CUdevice device) {
  int supported = 0;
  cuda.cuDeviceGetAttribute_(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                             device);
  if (supported != 0) return std::nullopt;
  return "The driver does not offer virtual memory management on this GPU.";
}

std::size_t granularity_on(const cuda_library& cuda, CUdevice device) {
  const CUmemAllocationProp memory = memory_on(cuda, device);
  std::size_t bytes = 0;
  check_status(
      cuda.cuMemGetAllocationGranularity_(&bytes, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "Asking for the device's page size");
  return bytes;
}

CUresult map_pieces(const cuda_library& cuda, CUdevice device, std::span<const CUdevice> peers,
                    std::span<std::byte> addresses, std::size_t piece_bytes) {
  const CUmemAllocationProp memory = memory_on(cuda, device);
  const CUdeviceptr base = address_of(addresses.data());
  CUresult status = CUDA_SUCCESS;
  std::size_t mapped = 0;
  while (mapped < addresses.size() && status == CUDA_SUCCESS) {
    const std::size_t bytes = std::min(piece_bytes, addresses.size() - mapped);
    CUmemGenericAllocationHandle piece{};
    status = cuda.cuMemCreate_(&piece, bytes, &memory, 0);
    if (status != CUDA_SUCCESS) break;
    status = cuda.cuMemMap_(base + mapped, bytes, 0, piece, 0);
    cuda.cuMemRelease_(piece);  // From here on the mapping alone keeps the memory.
    if (status == CUDA_SUCCESS) mapped += bytes;
  }
  if (status == CUDA_SUCCESS) status = open_to(cuda, device, addresses);
  if (status != CUDA_SUCCESS) {
    if (mapped > 0) cuda.cuMemUnmap_(base, mapped);
    return status;
  }
  // Turning on peer access does not cover this memory, and a framework's kernels count on it.
  for (const CUdevice peer : peers) open_to(cuda, peer, addresses);
  return CUDA_SUCCESS;
}

}  // namespace hostlink::detail
