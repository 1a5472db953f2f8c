#pragma once

#include <hostlink/pinned_buffer.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// Small data that the host and a kernel share, such as indices. It is pinned if that is allowed,
/// and then defers its release like any pinned buffer. Otherwise it must outlive its users.
class kernel_table {
 public:
  explicit kernel_table(std::size_t bytes);

  template <class T>
  [[nodiscard]] std::span<T> as() {
    return {reinterpret_cast<T*>(host_.data()), host_.size() / sizeof(T)};
  }
  [[nodiscard]] address_range addresses() const {
    return address_range::of(host_.data(), host_.size());
  }
  [[nodiscard]] bool pinned() const { return !pinned_.empty(); }

  /// Where kernels in `stream` find it, as it is at the first call.
  void* on_device(bound_stream stream);
  /// Once the stream is idle, lets the host see what those kernels wrote.
  void fetch(bound_stream stream);

 private:
  pinned_buffer<std::byte> pinned_;
  std::vector<std::byte> pageable_;
  std::shared_ptr<std::byte> device_;
  std::span<std::byte> host_;
};

using table_list = std::vector<std::shared_ptr<kernel_table>>;

}  // namespace hostlink::detail
