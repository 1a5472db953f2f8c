#include "transfer/stager.hpp"

#include <hostlink/error.hpp>

#include <optional>
#include <system_error>

#include "base/process.hpp"
#include "base/waiting.hpp"
#include "staging/workers.hpp"
#include "transfer/lane_pass.hpp"
#include "transfer/relay.hpp"
#include "transfer/without_lane.hpp"

namespace hostlink::detail {
namespace {

std::atomic<stager*> started{nullptr};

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

std::unique_ptr<lane_set::lease> stager::acquire(bound_stream stream, const staged_work& work) {
  std::unique_ptr<lane_set::lease> lease;
  try {
    monitor_->start();
    lease = by_device_.at(stream.device)
                .acquire(driver::get().stream_id(stream), work.kind, work.reads_ahead());
  } catch (const std::system_error&) {
    return nullptr;  // A lane needs threads. Under a limit on those, the caller copies without one.
  }
  if (lease && lease->predecessor() != nullptr) lease->predecessor()->wait_on(stream);
  return lease;
}

std::shared_ptr<transfer_state> stager::stage(const staged_work& work, stream_enqueuer& stream,
                                              bool bounded, std::atomic<std::size_t>& claimed) {
  auto lease = acquire(stream.stream(), work);
  if (!lease) {
    copy_without_lane(work, stream, claimed);
    return nullptr;
  }
  const auto until = check_scope::active() ? clock::now() + tuning::check_period : no_deadline;
  lane_pass pass(std::move(lease), *monitor_, work, stream, bounded, claimed);
  // When the caller's checks fall due, another thread takes the lane over.
  std::optional<background_task> rest;
  if (const check_scope none; !pass.enqueue(until)) {
    try {
      rest.emplace("hostlink-pacer", [&] { pass.enqueue(no_deadline); });
    } catch (const std::system_error&) {
      pass.enqueue(no_deadline);  // Under a limit on threads, the checks must wait.
    }
  }
  if (rest) rest->wait();
  return pass.state();
}

std::shared_ptr<transfer_state> stager::relay(const leg& relayed,
                                              std::list<stream_enqueuer>& streams) {
  const bound_stream stream = streams.front().stream();
  const auto lease = acquire(stream, {});
  if (!lease) return nullptr;
  const check_scope none;
  try {
    enqueue_relay(relayed, lease->get(), streams);
    auto end = mark_end(stream);
    lease->commit(end);
    return end;
  } catch (...) {
    process::clean_up([&] { driver::get().sync_stream(stream); });
    throw;
  }
}

}  // namespace hostlink::detail
