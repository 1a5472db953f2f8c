#include "driver/cuda/traits.hpp"

#include <array>
#include <filesystem>

#include "base/numa.hpp"
#include "driver/driver.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view asking = "Asking for the device's traits";

}  // namespace

device_traits query_traits(const cuda_library& cuda, const contexts& devices, int device) {
  const CUdevice handle = devices.handle_of(device);
  const auto number = [&](CUdevice_attribute attribute) {
    int value = 0;
    check_status(cuda.cuDeviceGetAttribute_(&value, attribute, handle), asking);
    return value;
  };
  const auto has = [&](CUdevice_attribute attribute) { return number(attribute) != 0; };

  std::array<char, 256> buffer{};
  check_status(cuda.cuDeviceGetName_(buffer.data(), buffer.size(), handle), asking);
  device_traits traits{buffer.data()};
  // An integrated GPU has no bus, and so no node.
  if (cuda.cuDeviceGetPCIBusId_(buffer.data(), buffer.size(), handle) == CUDA_SUCCESS) {
    traits.pci_bus_id = buffer.data();
    traits.numa_node = node_of_pci_device(traits.pci_bus_id);
  }
  traits.paradigm =
      paradigm_of(has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
                  has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS),
                  has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES));
  traits.managed_memory = has(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
  traits.direct_host_access = has(CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST);
  traits.host_atomics = has(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED);
  traits.copy_engines = number(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
  traits.host_mapping = has(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
  traits.host_registration = has(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED);
  traits.read_only_registration = has(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
  traits.gpudirect_rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
  std::error_code unreadable;
  traits.gpudirect_storage =
      traits.gpudirect_rdma && std::filesystem::exists("/proc/driver/nvidia-fs", unreadable);
  for (int other = 0; other < devices.device_count(); ++other) {
    int reaches = 0;
    if (other != device &&
        cuda.cuDeviceCanAccessPeer_(&reaches, handle, devices.handle_of(other)) == CUDA_SUCCESS &&
        reaches != 0) {
      traits.peers.push_back(other);
    }
  }
  return traits;
}

bool is_integrated(const cuda_library& cuda, const contexts& devices, int device) {
  int integrated = 0;
  check_status(cuda.cuDeviceGetAttribute_(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED,
                                          devices.handle_of(device)),
               asking);
  return integrated != 0;
}

bool remaps_registered(const cuda_library& cuda, const contexts& devices, int device) {
  int same = 0;
  check_status(
      cuda.cuDeviceGetAttribute_(&same, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
                                 devices.handle_of(device)),
      asking);
  return same == 0;
}

}  // namespace hostlink::detail
