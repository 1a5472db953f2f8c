#include "transfer/device_side.hpp"

#include <hostlink/device_buffer.hpp>

#include <algorithm>
#include <optional>
#include <vector>

#include "transfer/pacer.hpp"

namespace hostlink::detail {
namespace {

/// Copies between `slot`, which is in `memory`, and the device's share of the packed `bytes` from
/// `offset` on.
void copy_step(const staged_request& request, std::size_t offset, std::byte* slot, endpoint memory,
               std::size_t bytes) {
  if (request.way == direction::host_to_host) return;
  const bool upload = request.way == direction::upload;
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    const endpoint to = upload ? of.to : memory;
    const endpoint from = upload ? memory : of.from;
    if (of.layout) {
      request.device.add(of.device_leg(first, count, slot + at), to, from);
    } else {
      request.device.add(
          {upload ? of.dst + first : slot + at, upload ? slot + at : of.src + first, count}, to,
          from);
    }
  };
  for_each_part(*request.segments, offset, bytes, copy_part);
  request.device.flush();
}

}  // namespace

void enqueue_device_side(const staged_request& request, lane& through, const job& staged) {
  const bound_stream stream = request.device.stream();
  const slot_plan& plan = staged.terms().plan;
  const endpoint ring{memory_kind::pinned, stream.device, address_of(through.ring().data())};
  std::optional<pacer> paced;
  if (request.kind == work_kind::file) paced.emplace(stream, through, staged, request.watch);
  for (std::size_t step = 0;; ++step) {
    const auto [write, wait] = staged.terms().before(step);
    driver::get().write_then_wait(stream, through.device_counter_at(staged, write),
                                  paced ? std::nullopt : through.host_counter_at(staged, wait));
    if (paced && wait) paced->wait_for_steps(*wait);
    if (step == plan.steps()) return;
    const std::size_t offset = step * plan.slot_bytes;
    copy_step(request, offset, &through.ring()[plan.ring_offset(offset)], ring,
              plan.step_bytes(step));
  }
}

void copy_without_lane(const staged_request& request) {
  const bound_stream stream = request.device.stream();
  driver& gpu = driver::get();
  gpu.drain(stream);
  const bool slotted = request.way != direction::host_to_host;
  const bool upload = request.way != direction::download;
  std::vector<std::byte> host(slotted ? std::min(request.bytes, tuning::bounce_bytes) : 0);
  // A kernel cannot reach pageable memory, so the packed bytes then pass through the device's.
  const bool via_device =
      slotted && !std::ranges::all_of(*request.segments, &segment::plain_on_device);
  device_buffer<std::byte> device(via_device ? host.size() : 0, {.device = stream.device});
  std::byte* slot = via_device ? device.data() : host.data();
  const endpoint memory =
      via_device ? endpoint{memory_kind::device, stream.device, address_of(slot)} : endpoint{};

  for (std::size_t offset = 0; offset < request.bytes; offset += tuning::bounce_bytes) {
    const std::size_t bytes = std::min(tuning::bounce_bytes, request.bytes - offset);
    if (request.watch) request.watch(offset);
    if (upload) request.work->run(offset, slotted ? host.data() : nullptr, bytes);
    if (upload && via_device) gpu.copy(stream, slot, host.data(), bytes);
    copy_step(request, offset, slot, memory, bytes);
    if (!upload && via_device) gpu.copy(stream, host.data(), slot, bytes);
    gpu.sync_stream(stream);
    if (!upload) request.work->run(offset, host.data(), bytes);
  }
}

}  // namespace hostlink::detail
