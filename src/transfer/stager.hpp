#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <memory>

#include "base/monitor.hpp"
#include "plan/plan.hpp"
#include "staging/lane_set.hpp"
#include "staging/stream_enqueuer.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// Lends lanes to the legs that need one. No check of a caller's runs on a thread that holds a
/// lane, and no lane waits for one. Thread-safe.
class stager {
 public:
  /// Starts the workers on first use.
  static stager& get();
  /// Applies changed settings, if the workers have started.
  static void reconfigure();

  /// Hands the host's side to the workers, then enqueues the whole device side. With a file, it
  /// returns once the host's side has succeeded, and keeps `claimed` at the bytes begun. If
  /// `bounded`, it stays within `steps_ahead` of the workers. If it throws, no worker touches the
  /// caller's memory any more. Returns null if nothing could be pinned, in which case it has done
  /// the copy itself.
  std::shared_ptr<transfer_state> stage(const staged_work& work, stream_enqueuer& stream,
                                        bool bounded, std::atomic<std::size_t>& claimed);
  /// Enqueues a relay in the first of `streams`. Returns null, and has done nothing, if nothing
  /// could be pinned.
  std::shared_ptr<transfer_state> relay(const leg& relayed, std::list<stream_enqueuer>& streams);

 private:
  stager();
  bool check_for_dead_contexts();
  std::unique_ptr<lane_set::lease> acquire(bound_stream stream, const staged_work& work);

  std::deque<lane_set> by_device_;
  std::unique_ptr<monitor> monitor_;
};

}  // namespace hostlink::detail
