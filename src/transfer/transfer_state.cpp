#include "transfer/transfer_state.hpp"

#include <hostlink/error.hpp>
#include <hostlink/transfer.hpp>

#include "base/process.hpp"
#include "driver/device_wait.hpp"
#include "staging/workers.hpp"

namespace hostlink {
namespace detail {

std::shared_ptr<transfer_state> mark_end(bound_stream stream, bool captured) {
  auto end = std::make_shared<transfer_state>(stream.device, captured);
  end->record(stream);
  return end;
}

void transfer_state::record(bound_stream stream) { driver::get().record(stream, event_.get()); }

void transfer_state::wait_on(bound_stream other) {
  if (!arrived_.load()) driver::get().wait_event(other, event_.get());
}

void transfer_state::require_waitable() const {
  if (process::forked()) throw process::unusable_error();
  if (captured_) {
    throw error(errc::capturing,
                "This copy was captured into a graph, so it has no end of its own. Wait for the "
                "stream that launches the graph.");
  }
}

/// The event fails only if the context is gone. The lane's stream will then never move again, so
/// this is where its jobs are released.
bool transfer_state::device_done() {
  try {
    return driver::get().event_done(device(), event_.get());
  } catch (const error&) {
    if (job_) {
      lane_->abort(std::current_exception());
      workers::finish_failed(*lane_, *job_);
    }
    throw;
  }
}

bool transfer_state::done() {
  if (arrived_.load()) return true;
  require_waitable();
  if (!device_done() || (job_ && !job_->finished())) return false;
  if (job_) job_->rethrow_failure();
  arrived_ = true;
  return true;
}

bool transfer_state::wait_for_job(clock::time_point deadline) {
  const auto poll = [&](const backoff& pace) {
    if (job_->finished()) return poll_result::finished;
    if (workers::get().serve(*lane_)) return poll_result::advanced;
    if (!pace.spinning()) device_done();
    return poll_result::stalled;
  };
  return detail::wait_until(poll, deadline);
}

bool transfer_state::wait_until(clock::time_point deadline) {
  if (arrived_.load()) return true;
  require_waitable();
  if (job_ && !wait_for_job(deadline)) return done();
  try {
    if (!wait_for_event(device(), event_.get(), deadline)) return false;
  } catch (const error&) {
    device_done();  // The lane's later jobs hear of a dead context too.
    throw;
  }
  if (job_) job_->rethrow_failure();
  arrived_ = true;
  return true;
}

bool transfer_state::ended() noexcept {
  try {
    return done();
  } catch (...) {
    return true;
  }
}

void transfer_state::wait_until_ended() noexcept {
  try {
    const check_scope none;
    wait_until();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a failed copy has ended too.
  }
}

}  // namespace detail

bool transfer::done() const { return !state_ || state_->done(); }

void transfer::wait() const {
  if (state_) state_->wait_until();
}

bool transfer::wait_for(std::chrono::nanoseconds timeout) const {
  const auto now = detail::clock::now();
  return !state_ || state_->wait_until(now + std::min(timeout, decltype(now)::max() - now));
}

void transfer::wait_on(stream_ref other) const {
  if (state_) state_->wait_on(detail::driver::get().bind(other, state_->device()));
}

}  // namespace hostlink
