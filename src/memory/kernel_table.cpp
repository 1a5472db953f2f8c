#include "memory/kernel_table.hpp"

#include <hostlink/error.hpp>

#include <bit>

namespace hostlink::detail {

kernel_table::kernel_table(std::size_t bytes) {
  try {
    // Few sizes, so that tables that keep growing leave few regions in the pool.
    pinned_ = pinned_buffer<std::byte>(std::bit_ceil(bytes));
    host_ = pinned_.span().first(bytes);
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_pinned_memory) throw;
    pageable_.resize(bytes);
    host_ = pageable_;
  }
}

void* kernel_table::on_device(bound_stream stream) {
  driver& gpu = driver::get();
  if (pinned()) return gpu.mapped_address(stream.device, host_.data());
  if (device_.empty()) {
    device_ = device_buffer<std::byte>(host_.size(), {.device = stream.device});
    gpu.copy(stream, device_.data(), host_.data(), host_.size());
  }
  return device_.data();
}

void kernel_table::fetch(bound_stream stream) {
  if (device_.empty()) return;
  driver::get().copy(stream, host_.data(), device_.data(), host_.size());
  driver::get().sync_stream(stream);
}

}  // namespace hostlink::detail
