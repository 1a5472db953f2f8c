#pragma once

#include <cstddef>
#include <functional>

#include "base/backoff.hpp"
#include "driver/driver.hpp"
#include "staging/lane.hpp"

namespace hostlink::detail {

/// Waits, on the enqueueing thread, for a job on a file. A stream that waited for a slow disk would
/// hold up the streams that share its hardware queue, and every `cudaFree` in the process. The
/// thread also polls the lane for the file workers, and wakes them.
class pacer {
 public:
  pacer(bound_stream stream, lane& through, const job& staged,
        const std::function<void(std::size_t)>& watch);

  /// Returns once the job's first `steps` steps have succeeded, and throws if it has failed.
  void wait_for_steps(std::size_t steps);

 private:
  /// Returns whether this thread did some of the work.
  bool keep_moving();

  bound_stream stream_;
  lane& lane_;
  const job& job_;
  const std::function<void(std::size_t)>& watch_;
  std::size_t workers_wanted_;
  bool helping_;
  std::size_t claimed_ = 0;
  clock::time_point moved_at_ = clock::now();
};

}  // namespace hostlink::detail
