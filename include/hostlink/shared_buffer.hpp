#pragma once

#include <hostlink/api.hpp>
#include <hostlink/detail/host_buffer.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace hostlink {

struct shared_options {
  /// Whether this process pins it. One that does not, such as a worker that only fills it, needs no
  /// GPU and no context. A forked child, which cannot use CUDA, never pins.
  bool pin = true;
};

namespace detail {
HOSTLINK_API void* allocate_shared(std::size_t bytes, const shared_options& options);
HOSTLINK_API std::span<std::byte> open_shared(std::string_view handle, std::size_t element_bytes,
                                              const shared_options& options);
HOSTLINK_API void release_shared(void* pointer, std::size_t bytes) noexcept;
}  // namespace detail

/// Owns this process's map of host memory that several processes use, each at pinned speed. It
/// starts as zeros, and goes when the last process drops it or dies. Ordering their accesses is up
/// to the processes. It is destroyed as a `device_buffer` is.
template <class T>
class shared_buffer : public detail::host_buffer<T, detail::release_shared> {
 public:
  shared_buffer() noexcept = default;
  explicit shared_buffer(std::size_t size, const shared_options& options = {})
      : detail::host_buffer<T, detail::release_shared>(
            detail::allocate_shared(detail::array_bytes(size, sizeof(T)), options), size) {}

  /// Maps the whole buffer that `share` gave `handle` for.
  [[nodiscard]] static shared_buffer open(std::string_view handle,
                                          const shared_options& options = {}) {
    return shared_buffer(detail::open_shared(handle, sizeof(T), options));
  }

 private:
  explicit shared_buffer(std::span<std::byte> map) noexcept
      : detail::host_buffer<T, detail::release_shared>(map.data(), map.size() / sizeof(T)) {}
};

/// One line of text with which another process opens the shared buffer that holds `pointer`, for as
/// long as this process has that buffer. The two must have one user, and see each other in /proc.
/// Any other memory is refused. Thread-safe.
[[nodiscard]] HOSTLINK_API std::string share(const void* pointer);
/// How many bytes into its shared buffer `pointer` is.
[[nodiscard]] HOSTLINK_API std::size_t shared_offset(const void* pointer);

}  // namespace hostlink
