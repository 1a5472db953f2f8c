#include "transfer/device_side.hpp"

#include <hostlink/device_buffer.hpp>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "transfer/pacer.hpp"

namespace hostlink::detail {
namespace {

/// Packed bytes, at the addresses that the copy engine and a kernel use.
struct slot_addresses {
  std::byte* for_copies;
  std::byte* for_kernels;
};

/// Joins copies that continue one another at both ends, as those of a framework's consecutive
/// arrays often do, since each call into the driver costs as much as moving 100 KiB.
class joined_copies {
 public:
  explicit joined_copies(bound_stream stream) : stream_(stream) {}

  /// The driver refuses a copy that leaves its allocation.
  void add(std::byte* dst, const std::byte* src, std::size_t bytes, std::uintptr_t allocation) {
    if (bytes_ == 0 || dst != dst_ + bytes_ || src != src_ + bytes_ || allocation != allocation_) {
      flush();
      dst_ = dst;
      src_ = src;
      allocation_ = allocation;
    }
    bytes_ += bytes;
  }

  void flush() {
    if (bytes_ > 0) driver::get().copy(stream_, dst_, src_, std::exchange(bytes_, 0));
  }

 private:
  bound_stream stream_;
  std::byte* dst_ = nullptr;
  const std::byte* src_ = nullptr;
  std::size_t bytes_ = 0;
  std::uintptr_t allocation_ = 0;
};

/// Copies between `slot` and the device's share of the packed `bytes` from `offset` on.
void copy_step(const staged_request& request, bound_stream stream, std::size_t offset,
               slot_addresses slot, std::size_t bytes) {
  if (request.way == direction::host_to_host) return;
  const bool upload = request.way == direction::upload;
  joined_copies copies(stream);
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    if (of.needs_kernel()) {
      std::byte* packed = slot.for_kernels + at;
      driver::get().copy_strided(
          stream, *of.layout, {first, count, upload ? nullptr : packed, upload ? packed : nullptr});
    } else if (upload) {
      copies.add(of.dst + first, slot.for_copies + at, count, of.to.allocation);
    } else {
      copies.add(slot.for_copies + at, of.src + first, count, of.from.allocation);
    }
  };
  for_each_part(*request.segments, offset, bytes, copy_part);
  copies.flush();
}

}  // namespace

void enqueue_device_side(const staged_request& request, bound_stream stream, lane& through,
                         const job& staged) {
  const slot_plan& plan = staged.terms().plan;
  std::optional<pacer> paced;
  if (request.kind == work_kind::file) paced.emplace(stream, through, staged, request.watch);
  for (std::size_t step = 0;; ++step) {
    const auto [write, wait] = staged.terms().before(step);
    driver::get().write_then_wait(stream, through.device_counter_at(staged, write),
                                  paced ? std::nullopt : through.host_counter_at(staged, wait));
    if (paced && wait) paced->wait_for_steps(*wait);
    if (step == plan.steps()) return;
    const std::size_t offset = step * plan.slot_bytes;
    const std::size_t in_ring = plan.ring_offset(offset);
    copy_step(request, stream, offset, {&through.ring()[in_ring], through.mapped_ring() + in_ring},
              plan.step_bytes(step));
  }
}

void copy_without_lane(const staged_request& request, bound_stream stream) {
  driver& gpu = driver::get();
  gpu.drain(stream);
  if (request.way == direction::host_to_host) {
    for (std::size_t offset = 0; offset < request.bytes; offset += tuning::bounce_bytes) {
      if (request.watch) request.watch(offset);
      request.work->run(offset, nullptr, std::min(tuning::bounce_bytes, request.bytes - offset));
    }
    return;
  }
  std::vector<std::byte> host(std::min(request.bytes, tuning::bounce_bytes));
  // A kernel cannot reach pageable memory, so the packed bytes then pass through the device's.
  const bool via_device = std::ranges::any_of(*request.segments, &segment::needs_kernel);
  device_buffer<std::byte> device(via_device ? host.size() : 0, {.device = stream.device});
  std::byte* slot = via_device ? device.data() : host.data();
  const bool upload = request.way == direction::upload;

  for (std::size_t offset = 0; offset < request.bytes; offset += host.size()) {
    const std::size_t bytes = std::min(host.size(), request.bytes - offset);
    if (request.watch) request.watch(offset);
    if (upload) request.work->run(offset, host.data(), bytes);
    if (upload && via_device) gpu.copy(stream, slot, host.data(), bytes);
    copy_step(request, stream, offset, {slot, slot}, bytes);
    if (!upload && via_device) gpu.copy(stream, host.data(), slot, bytes);
    gpu.sync_stream(stream);
    if (!upload) request.work->run(offset, host.data(), bytes);
  }
}

}  // namespace hostlink::detail
