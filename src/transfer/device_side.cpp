#include "transfer/device_side.hpp"

#include <hostlink/device_buffer.hpp>

#include <algorithm>
#include <optional>
#include <vector>

#include "staging/pacer.hpp"

namespace hostlink::detail {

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
    request.device.move_slot(request.way, *request.segments, offset,
                             {&through.ring()[plan.ring_offset(offset)], plan.step_bytes(step)},
                             ring);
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
    if (slotted)
      request.device.move_slot(request.way, *request.segments, offset, {slot, bytes}, memory);
    if (!upload && via_device) gpu.copy(stream, host.data(), slot, bytes);
    gpu.sync_stream(stream);
    if (!upload) request.work->run(offset, host.data(), bytes);
  }
}

}  // namespace hostlink::detail
