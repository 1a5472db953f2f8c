#pragma once

#include <deque>
#include <memory>

#include "base/monitor.hpp"
#include "driver/driver.hpp"
#include "staging/lane_set.hpp"
#include "transfer/device_side.hpp"
#include "transfer/relay.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// The staged route. Thread-safe.
class stager {
 public:
  /// Starts the engine on first use.
  static stager& get();
  /// Applies changed settings, if the engine has started.
  static void reconfigure();

  /// Hands the host's side to the workers, then enqueues the whole device side in the stream. If it
  /// throws, nothing touches either end any more. Returns null if nothing could be pinned, in which
  /// case it has done the copy itself. With a file, it returns once the host's side has succeeded.
  std::shared_ptr<transfer_state> start(staged_request request);
  /// Enqueues a relay. Returns null, and has done nothing, if nothing could be pinned.
  std::shared_ptr<transfer_state> start(const relay_request& request);

 private:
  stager();
  bool check_for_dead_contexts();

  std::deque<lane_set> by_device_;
  std::unique_ptr<monitor> monitor_;
};

}  // namespace hostlink::detail
