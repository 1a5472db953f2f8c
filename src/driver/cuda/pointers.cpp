#include "driver/cuda/pointers.hpp"

#include <array>

#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view classifying = "Classifying a pointer";

}  // namespace

pointer_info inspect_pointer(const cuda_library& cuda, const void* pointer) {
  // The driver writes a boolean attribute as one byte or four, so each starts as zero.
  unsigned type = 0;
  unsigned managed = 0;
  unsigned from_cuda_malloc = 0;
  int device = 0;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, names.size()> values{&type,   &managed, &from_cuda_malloc,
                                         &device, &start,   &size};
  if (pointer == nullptr) return {};
  check_status(
      cuda.cuPointerGetAttributes_(names.size(), names.data(), values.data(), address_of(pointer)),
      classifying);
  const address_range allocation{start, start + size};
  if (managed != 0) return {memory_kind::managed, device, allocation};
  if (type == CU_MEMORYTYPE_HOST) return {memory_kind::pinned, device, allocation};
  if (type != CU_MEMORYTYPE_DEVICE) return {};
  return {memory_kind::device, device, allocation, from_cuda_malloc == 0};
}

pointer_info of_remapped(const cuda_library& cuda, const void* pointer, pointer_info pinned) {
  std::uintptr_t on_host = 0;
  CUdeviceptr on_device = 0;
  std::array names{CU_POINTER_ATTRIBUTE_HOST_POINTER, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  std::array<void*, names.size()> values{&on_host, &on_device};
  const std::uintptr_t given = address_of(pointer);
  check_status(cuda.cuPointerGetAttributes_(names.size(), names.data(), values.data(), given),
               classifying);
  if (on_host != 0 && on_host != given) pinned.kind = memory_kind::device;
  // The driver's guide does not say in which of the two it gives the range.
  if (!pinned.allocation.contains(address_range::of(pointer, 1))) {
    const std::uintptr_t shift = given - (on_host == given ? on_device : on_host);
    pinned.allocation = {pinned.allocation.begin + shift, pinned.allocation.end + shift};
  }
  return pinned;
}

}  // namespace hostlink::detail
