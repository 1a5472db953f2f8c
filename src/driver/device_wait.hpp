// Waits for the device that run the thread's checks, and block in the driver only if it has none.
#pragma once

#include "base/waiting.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"

namespace hostlink::detail {

/// Returns false at the deadline.
inline bool wait_for_event(int device, CUevent_st* event,
                           clock::time_point deadline = no_deadline) {
  if (deadline == no_deadline && !check_scope::active()) {
    driver::get().sync_event(device, event);
    return true;
  }
  const auto poll = [&](const backoff&) {
    return driver::get().event_done(device, event) ? poll_result::finished : poll_result::stalled;
  };
  return wait_until(poll, deadline, tuning::device_spin_time);
}

/// Waits for all that new work in `stream` would follow.
inline void wait_for_stream(bound_stream stream) {
  if (!check_scope::active()) {
    driver::get().drain(stream);
    return;
  }
  const pooled_event marker(stream.device);
  driver::get().record(stream, marker.get());
  wait_for_event(stream.device, marker.get());
}

}  // namespace hostlink::detail
