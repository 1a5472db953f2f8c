#pragma once

#include <hostlink/api.hpp>
#include <hostlink/detail/host_buffer.hpp>
#include <hostlink/hints.hpp>

#include <cstddef>
#include <optional>

namespace hostlink {

struct managed_options {
  /// The device that will use it. Defaults to the calling thread's current device.
  std::optional<int> device = std::nullopt;
  hostlink::recipe recipe = recipe::none;
};

namespace detail {
HOSTLINK_API void* allocate_managed(std::size_t bytes, const managed_options& options);
HOSTLINK_API void release_managed(void* pointer, std::size_t bytes) noexcept;
}  // namespace detail

/// Owns uninitialised managed memory, which the host and kernels use at one address. Steer it with
/// `prefetch_to` and `advise`. It is destroyed as a `device_buffer` is.
///
/// Where the paradigm is `limited`, the host must not touch it while any kernel runs.
template <class T>
class managed_buffer : public detail::host_buffer<T, detail::release_managed> {
 public:
  managed_buffer() noexcept = default;
  explicit managed_buffer(std::size_t size, const managed_options& options = {})
      : detail::host_buffer<T, detail::release_managed>(
            detail::allocate_managed(detail::array_bytes(size, sizeof(T)), options), size) {}
};

}  // namespace hostlink
