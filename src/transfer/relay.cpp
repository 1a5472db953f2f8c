#include "transfer/relay.hpp"

#include <deque>
#include <map>
#include <mutex>

#include "base/process.hpp"
#include "driver/pooled_event.hpp"
#include "plan/slot_moves.hpp"

namespace hostlink::detail {
namespace {

/// A lane's users take turns anyway, so a stream that is the lane's own holds up nobody else.
bound_stream side_stream(const lane& of, int device) {
  static auto* const mutex = new std::mutex;
  static auto* const streams = new std::map<std::pair<const lane*, int>, CUstream_st*>;
  const std::lock_guard lock(*mutex);
  CUstream_st*& handle = (*streams)[{&of, device}];
  if (handle == nullptr) handle = driver::get().create_stream(device, 0);
  return {device, handle};
}

void enqueue_steps(const leg& relayed, lane& through, endpoint ring, stream_enqueuer& down,
                   stream_enqueuer& up) {
  driver& gpu = driver::get();
  const slot_plan plan = through.plan_next(relayed.work.bytes, tuning::max_piece_bytes);
  const slot_moves fill(direction::download, relayed.segments);
  const slot_moves drain(direction::upload, relayed.segments);
  const pooled_event filled(down.stream().device);
  std::deque<pooled_event> drained;
  for (std::size_t step = 0; step < plan.steps(); ++step) {
    const std::size_t offset = step * plan.slot_bytes;
    const std::span slot = through.ring().subspan(plan.ring_offset(offset), plan.step_bytes(step));
    if (step < plan.slots) {
      drained.emplace_back(up.stream().device);
    } else {
      gpu.wait_event(down.stream(), drained[step % plan.slots].get());
    }
    fill.enqueue(down, offset, slot, ring);
    gpu.record(down.stream(), filled.get());
    gpu.wait_event(up.stream(), filled.get());
    drain.enqueue(up, offset, slot, ring);
    gpu.record(up.stream(), drained[step % plan.slots].get());
  }
}

}  // namespace

void enqueue_relay(const leg& relayed, lane& through, std::list<stream_enqueuer>& streams) {
  driver& gpu = driver::get();
  stream_enqueuer& own = streams.front();
  const auto half_on = [&](int device, bool may_be_own) -> stream_enqueuer& {
    if (may_be_own && device == own.stream().device) return own;
    const bound_stream stream = side_stream(through, device);
    gpu.wait_stream(stream, own.stream());
    return streams.emplace_back(own.in(stream));
  };
  stream_enqueuer& down = half_on(relayed.segments->front().from.device, true);
  stream_enqueuer& up = half_on(relayed.segments->front().to.device, &down != &own);
  try {
    enqueue_steps(relayed, through, through.ring_end(own.stream().device), down, up);
    if (&up != &own) gpu.wait_stream(own.stream(), up.stream());
  } catch (...) {
    for (const stream_enqueuer* half : {&down, &up})
      process::clean_up([&] { gpu.sync_stream(half->stream()); });
    throw;
  }
}

}  // namespace hostlink::detail
