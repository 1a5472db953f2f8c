#include "machine.hpp"

namespace stand_in {
namespace {

// NOLINTNEXTLINE(readability-non-const-parameter): the type is the driver's.
CUresult describe(unsigned count, CUpointer_attribute* names, void** values, CUdeviceptr given) {
  std::byte* plain = on_host(given);
  const pointer_info info = device().inspect(plain);
  const bool known = info.kind != memory_kind::pageable;
  const std::int64_t shift = shift_of(plain);
  for (unsigned at = 0; at < count; ++at) {
    const auto put = [&](auto value) { *static_cast<decltype(value)*>(values[at]) = value; };
    switch (names[at]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        put(known ? unsigned{info.kind == memory_kind::pinned ? CU_MEMORYTYPE_HOST
                                                              : CU_MEMORYTYPE_DEVICE}
                  : 0U);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        put(info.kind == memory_kind::managed);
        break;
      case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        put(info.kind == memory_kind::device);
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        put(known ? 0 : CU_DEVICE_INVALID);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        put(info.allocation.begin + shift);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        put(info.allocation.size());
        break;
      case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        put(info.kind == memory_kind::device ? nullptr : plain);
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        put(address_of(plain) + shift);
        break;
      default:
        return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

location location_of(CUdevice where) {
  return where == CU_DEVICE_CPU ? location::host() : location::device(where);
}

}  // namespace

void add_memory_calls(cuda_library& calls) {
  calls.cuPointerGetAttributes_ = describe;
  calls.cuMemGetInfo_ = [](std::size_t* free, std::size_t* total) {
    return in_context([&] {
      *free = chosen().integrated ? std::size_t{1} << 20 : device().free_bytes(0);
      *total = address_space::device_capacity;
    });
  };
  calls.cuMemAlloc_ = [](CUdeviceptr* out, std::size_t bytes) {
    return in_context(
        [&] { *out = address_of(device().allocate(0, allocation_kind::device, bytes)); });
  };
  calls.cuMemAllocManaged_ = [](CUdeviceptr* out, std::size_t bytes, unsigned) {
    return in_context(
        [&] { *out = address_of(device().allocate(0, allocation_kind::managed, bytes)); });
  };
  calls.cuMemHostAlloc_ = [](void** out, std::size_t bytes, unsigned) {
    return in_context([&] { *out = device().allocate(0, allocation_kind::pinned, bytes); });
  };
  calls.cuMemFree_ = [](CUdeviceptr address) {
    const bool managed = device().inspect(on_host(address)).kind == memory_kind::managed;
    return in_context([&] {
      device().free(0, managed ? allocation_kind::managed : allocation_kind::device,
                    on_host(address));
    });
  };
  calls.cuMemFreeAsync_ = [](CUdeviceptr address, CUstream) {
    return in_context([&] { device().free_unused(0, on_host(address)); });
  };
  calls.cuMemFreeHost_ = [](void* pointer) {
    return in_context([&] { device().free(0, allocation_kind::pinned, pointer); });
  };
  calls.cuMemHostRegister_ = [](void* start, std::size_t bytes, unsigned) {
    return in_context([&] {
      device().register_host(0, start, bytes);
      note_registration(address_range::of(start, bytes));
    });
  };
  calls.cuMemHostUnregister_ = [](void* start) {
    return in_context([&] {
      device().unregister_host(0, start);
      forget_registration(start);
    });
  };
  calls.cuMemHostGetDevicePointer_ = [](CUdeviceptr* out, void* pinned, unsigned) {
    return in_context(
        [&] { *out = address_of(device().mapped_address(0, pinned)) + shift_of(pinned); });
  };
  calls.cuMemAdvise_ = [](CUdeviceptr start, std::size_t bytes, CUmem_advise what, CUdevice where) {
    // From 1 on, the values set and unset each piece of advice in turn.
    return in_context([&] {
      device().advise(0, {on_host(start), bytes}, static_cast<advice>((what - 1) / 2),
                      location_of(where), what % 2 == 1);
    });
  };
  calls.cuMemPrefetchAsync_ = [](CUdeviceptr start, std::size_t bytes, CUdevice where,
                                 CUstream stream) {
    return in_context(
        [&] { device().prefetch({0, stream}, {on_host(start), bytes}, location_of(where)); });
  };
}

void add_virtual_memory_calls(cuda_library& calls) {
  calls.cuMemGetAllocationGranularity_ = [](std::size_t* out, const CUmemAllocationProp*,
                                            CUmemAllocationGranularity_flags) {
    return in_context([&] { *out = address_space::granularity; });
  };
  calls.cuMemAddressReserve_ = [](CUdeviceptr* out, std::size_t bytes, std::size_t, CUdeviceptr,
                                  unsigned long long) {
    return in_context([&] { *out = address_of(device().reserve(0, bytes)); });
  };
  calls.cuMemAddressFree_ = [](CUdeviceptr address, std::size_t bytes) {
    return in_context([&] { device().unreserve(0, {on_host(address), bytes}); });
  };
  calls.cuMemCreate_ = [](CUmemGenericAllocationHandle*, std::size_t bytes,
                          const CUmemAllocationProp*, unsigned long long) {
    return bytes <= device().free_bytes(0) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  };
  calls.cuMemRelease_ = [](CUmemGenericAllocationHandle) { return CUDA_SUCCESS; };
  calls.cuMemMap_ = [](CUdeviceptr address, std::size_t bytes, std::size_t,
                       CUmemGenericAllocationHandle, unsigned long long) {
    return in_context([&] { device().map(0, {on_host(address), bytes}, bytes); });
  };
  calls.cuMemUnmap_ = [](CUdeviceptr address, std::size_t bytes) {
    return in_context([&] { device().unmap(0, {on_host(address), bytes}); });
  };
  calls.cuMemSetAccess_ = [](CUdeviceptr, std::size_t, const CUmemAccessDesc*, std::size_t) {
    return CUDA_SUCCESS;
  };
}

}  // namespace stand_in
