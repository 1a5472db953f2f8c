#include "transfer/stager.hpp"

#include <hostlink/error.hpp>

#include <atomic>
#include <utility>

#include "base/process.hpp"
#include "staging/workers.hpp"

namespace hostlink::detail {
namespace {

std::atomic<stager*> started{nullptr};

/// Releases what was enqueued of a job, and waits until it has passed, so that the lane and the
/// caller's memory are both free.
void abandon(bound_stream stream, lane& through, job& staged, const std::exception_ptr& cause) {
  through.fail(staged, cause);
  try {
    driver::get().sync_stream(stream);
  } catch (const error& failure) {
    // Only a dead context takes other streams' jobs with it.
    failure.sticky() ? through.abort(std::current_exception()) : through.retire();
  }
  workers::finish_failed(through, staged);
}

}  // namespace

stager& stager::get() {
  static auto* const instance = new stager;
  return *instance;
}

stager::stager() {
  for (int device = 0; device < driver::get().device_count(); ++device) {
    by_device_.emplace_back(device);
  }
  workers::get();
  monitor_ = std::make_unique<monitor>([this] { return check_for_dead_contexts(); });
  started = this;
  process::at_exit([] {
    workers::get().abort_all(std::make_exception_ptr(process::unusable_error()));
    started.load()->monitor_->stop();
  });
}

void stager::reconfigure() {
  if (started.load() != nullptr) workers::get().resize();
}

// Asking a transfer whether it has ended is what aborts its lane if the context is dead.
bool stager::check_for_dead_contexts() {
  bool any_unfinished = false;
  for (lane_set& lanes : by_device_) {
    for (const auto& newest : lanes.unfinished()) {
      if (!newest->ended()) any_unfinished = true;
    }
  }
  return any_unfinished;
}

std::shared_ptr<transfer_state> stager::start(staged_request request) {
  const bound_stream stream = request.device.stream();
  auto lease = by_device_.at(stream.device).acquire(driver::get().stream_id(stream), request.kind);
  if (!lease) {
    copy_without_lane(request);
    return nullptr;
  }
  lane& through = lease->get();
  if (completion* predecessor = lease->predecessor()) predecessor->wait_on(stream);

  const std::size_t piece = request.work->max_piece_bytes();
  const protocol terms{.way = request.way,
                       .plan = request.way == direction::host_to_host
                                   ? plan_without_slots(request.bytes, piece)
                                   : through.plan_next(request.bytes, piece),
                       .gated = request.way == direction::download || through.busy() ||
                                lease->predecessor() != nullptr || !driver::get().idle(stream),
                       .kind = request.kind};
  const auto staged = std::make_shared<job>(terms, std::move(request.work));
  auto state = std::make_shared<transfer_state>(stream.device, through, staged);

  // The workers come first: enqueueing may block until they have made progress.
  through.submit(staged);
  if (request.kind == work_kind::memory) workers::get().notice_job(terms);
  try {
    enqueue_device_side(request, through, *staged);
    state->record(stream);
  } catch (...) {
    abandon(stream, through, *staged, std::current_exception());
    throw;
  }
  lease->commit(state);
  lease.reset();
  monitor_->notice();
  return state;
}

std::shared_ptr<transfer_state> stager::start(const relay_request& request) {
  const bound_stream stream = request.device.stream();
  auto lease =
      by_device_.at(stream.device).acquire(driver::get().stream_id(stream), work_kind::memory);
  if (!lease) return nullptr;
  if (completion* predecessor = lease->predecessor()) predecessor->wait_on(stream);
  auto state = std::make_shared<transfer_state>(stream.device, false);
  try {
    enqueue_relay(request, lease->get());
    state->record(stream);
  } catch (...) {
    process::clean_up([&] { driver::get().sync_stream(stream); });
    throw;
  }
  lease->commit(state);
  return state;
}

}  // namespace hostlink::detail
