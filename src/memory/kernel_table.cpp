#include "memory/kernel_table.hpp"

#include <hostlink/error.hpp>

#include <bit>

#include "memory/device_frees.hpp"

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
  if (!device_) {
    device_ = new_device_scratch(stream.device, host_.size());
    gpu.copy(stream, device_.get(), host_.data(), host_.size());
  }
  return device_.get();
}

void kernel_table::fetch(bound_stream stream) {
  if (!device_) return;
  driver::get().copy(stream, host_.data(), device_.get(), host_.size());
  driver::get().sync_stream(stream);
}

}  // namespace hostlink::detail
