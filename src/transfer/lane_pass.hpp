#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>

#include "base/monitor.hpp"
#include "staging/lane_set.hpp"
#include "staging/pacer.hpp"
#include "staging/stream_enqueuer.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// One staged leg's use of a lane, from handing the workers its job to its last operation in the
/// stream. Any thread may carry it on, one at a time. The arguments are those of `stager::stage`.
class lane_pass {
 public:
  lane_pass(std::unique_ptr<lane_set::lease> lease, monitor& watch, const staged_work& work,
            stream_enqueuer& stream, bool bounded, std::atomic<std::size_t>& claimed);

  /// Returns false if it was waiting for the workers at the deadline, and must be called again.
  /// Otherwise, whether it returns or throws, it has given the lane back.
  bool enqueue(clock::time_point deadline);

  [[nodiscard]] const std::shared_ptr<transfer_state>& state() const { return state_; }

 private:
  bool enqueue_steps(clock::time_point deadline);
  void commit();
  void abandon(const std::exception_ptr& cause, bool may_wait);

  std::unique_ptr<lane_set::lease> lease_;
  lane& lane_;
  monitor& monitor_;
  const staged_work& work_;
  stream_enqueuer& stream_;
  bool bounded_;
  std::shared_ptr<job> job_;
  std::shared_ptr<transfer_state> state_;
  pacer pacer_;
  std::size_t step_ = 0;
};

}  // namespace hostlink::detail
