#pragma once

#include <hostlink/api.hpp>
#include <hostlink/detail/buffer.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace hostlink {

struct view_options {
  /// The device whose kernels use it. Defaults to the calling thread's current device.
  std::optional<int> device = std::nullopt;
};

namespace detail {

struct host_view {
  void* on_device = nullptr;
  std::size_t bytes = 0;
  bool atomics = false;
};

/// Null for no bytes.
HOSTLINK_API std::shared_ptr<const host_view> view_host(const void* pointer, std::size_t bytes,
                                                        bool writable, const view_options& options);

}  // namespace detail

/// Lets kernels use heap, stack, static or file-mapped memory in place, for as long as it lives.
///
/// Where the device uses all of the process's memory, `data()` is the caller's own pointer.
/// Elsewhere the memory is pinned and mapped, as by a `pin_guard`. If neither can be done, it
/// throws, naming the remedy. Make `T` const for memory that is only read.
///
/// Destroy it before freeing the memory. That blocks until the device's work is done.
template <class T>
class device_view {
 public:
  device_view() noexcept = default;
  device_view(T* pointer, std::size_t size, const view_options& options = {})
      : view_(detail::view_host(pointer, detail::array_bytes(size, sizeof(T)), !std::is_const_v<T>,
                                options)) {}
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  explicit device_view(Range&& range, const view_options& options = {})
      : device_view(std::ranges::data(range), std::ranges::size(range), options) {}
  device_view(device_view&&) noexcept = default;
  device_view& operator=(device_view&&) noexcept = default;
  ~device_view() = default;

  /// The address for kernels, which need not be the host's.
  [[nodiscard]] T* data() const noexcept {
    return view_ ? static_cast<T*>(view_->on_device) : nullptr;
  }
  [[nodiscard]] std::size_t size() const noexcept { return view_ ? view_->bytes / sizeof(T) : 0; }
  [[nodiscard]] std::span<T> span() const noexcept { return {data(), size()}; }

  /// Whether a kernel's system-wide read-modify-write is atomic against the host's. If not, let
  /// only one side write each word.
  [[nodiscard]] bool atomics() const noexcept { return view_ && view_->atomics; }

 private:
  std::shared_ptr<const detail::host_view> view_;
};

template <std::ranges::contiguous_range Range>
device_view(Range&&, const view_options& = {})
    -> device_view<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

}  // namespace hostlink
