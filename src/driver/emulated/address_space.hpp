#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>

#include "driver/driver.hpp"

namespace hostlink::detail {

/// Which host addresses the emulated device treats as device, managed or pinned memory, with the
/// real driver's refusals. Thread-safe.
class address_space {
 public:
  /// A device's memory. It is host memory, and costs nothing until it is touched.
  static constexpr std::size_t device_capacity = std::size_t{16} << 30;
  /// Of virtual memory. It is a multiple of every host's page size.
  static constexpr std::size_t granularity = std::size_t{64} << 10;

  pointer_info inspect(const void* pointer);
  std::size_t free_bytes(int device);
  void* allocate(int device, allocation_kind kind, std::size_t bytes);
  void free(void* pointer);
  void register_host(int device, const void* pointer, std::size_t bytes);
  void unregister_host(const void* pointer);

  // Virtual memory. The host faults on an address that is reserved and not mapped.
  std::byte* reserve(int device, std::size_t bytes);
  void unreserve(std::span<std::byte> addresses);
  void map(int device, std::span<std::byte> addresses);
  void unmap(int device, std::span<std::byte> addresses);

  /// The kind of one end of a copy. Throws unless the end is all pageable or in one allocation.
  memory_kind kind_of_end(address_range end);
  /// Live allocations and registrations of `kind`, in bytes.
  std::size_t bytes_of(memory_kind kind);

 private:
  struct entry {
    pointer_info info;
    bool registered = false;
  };
  const entry* first_overlapping(address_range range) const;
  address_range erase(const void* pointer, bool registered);

  std::mutex mutex_;
  std::map<std::uintptr_t, entry> by_end_;
  std::map<int, std::size_t> used_by_device_;
};

}  // namespace hostlink::detail
