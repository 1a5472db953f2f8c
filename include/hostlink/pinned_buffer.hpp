#pragma once

#include <hostlink/api.hpp>
#include <hostlink/detail/host_buffer.hpp>

#include <cstddef>
#include <optional>

namespace hostlink {

struct pinned_options {
  /// For memory that the host only writes: the CPU reads it very slowly.
  bool write_combined = false;
  /// The device whose NUMA node holds the memory; every device can use it. Defaults to the
  /// calling thread's current device.
  std::optional<int> device = std::nullopt;
};

namespace detail {
HOSTLINK_API void* allocate_pinned(std::size_t bytes, const pinned_options& options);
HOSTLINK_API void release_pinned(void* pointer, std::size_t bytes) noexcept;
HOSTLINK_API void* device_address(const void* pinned);
}  // namespace detail

/// Owns uninitialised pinned memory from the pool, portable and mapped.
///
/// Destroying it never blocks, and the pool reuses it only once hostlink's copies on it have
/// ended. Your own kernels, CUDA copies and graphs must be finished with it first. Allocating
/// blocks only at the pinned limit. A forked child does not inherit the memory.
template <class T>
class pinned_buffer : public detail::host_buffer<T, detail::release_pinned> {
 public:
  pinned_buffer() noexcept = default;
  explicit pinned_buffer(std::size_t size, const pinned_options& options = {})
      : detail::host_buffer<T, detail::release_pinned>(
            detail::allocate_pinned(detail::array_bytes(size, sizeof(T)), options), size) {}

  /// The address at which a kernel on the current device reads and writes this memory in place.
  [[nodiscard]] T* device_data() { return static_cast<T*>(detail::device_address(this->data())); }
  [[nodiscard]] const T* device_data() const {
    return static_cast<const T*>(detail::device_address(this->data()));
  }
};

}  // namespace hostlink
