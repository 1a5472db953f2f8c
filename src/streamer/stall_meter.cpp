#include "streamer/stall_meter.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace hostlink::detail {

void stall_meter::add(event wanted, std::shared_ptr<const arrival> sending) {
  pending_.push_back({std::move(wanted), std::move(sending)});
}

void stall_meter::update() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const pending_turn& oldest = pending_.front();
    if (!oldest.wanted.done() || !oldest.sending->arrived.done()) return;
    const std::chrono::duration<double> stall = oldest.sending->arrived.since(oldest.wanted);
    stalled_seconds_ += std::max(stall.count(), 0.0);
    last_pass_.push_back({oldest.sending->bytes, stall.count() > 0});
    last_pass_bytes_ += oldest.sending->bytes;
    for (; last_pass_.size() > 1 && last_pass_bytes_ > pass_bytes_; last_pass_.pop_front()) {
      last_pass_bytes_ -= last_pass_.front().bytes;
    }
  }
}

streamer_limit stall_meter::limit() const {
  std::size_t late = 0;
  std::size_t early = 0;
  for (const timed_turn& each : last_pass_) (each.stalled ? late : early) += each.bytes;
  if (last_pass_.empty()) return streamer_limit::unknown;
  return late > early ? streamer_limit::link : streamer_limit::compute;
}

}  // namespace hostlink::detail
