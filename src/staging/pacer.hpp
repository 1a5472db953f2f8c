#pragma once

#include <atomic>
#include <cstddef>

#include "base/waiting.hpp"
#include "driver/driver.hpp"
#include "staging/lane.hpp"

namespace hostlink::detail {

/// Waits, on the enqueueing thread, for the workers. For a job on a file it waits in the stream's
/// place: a stream that waited for a slow disk would hold up the streams that share its hardware
/// queue, and every `cudaFree` in the process. It then also polls for the file workers, and wakes
/// them.
class pacer {
 public:
  /// Keeps `claimed` at the bytes of a file that workers have taken on.
  pacer(bound_stream stream, lane& through, const job& staged, std::size_t reading_callers,
        std::atomic<std::size_t>& claimed);

  /// Returns true once the job's first `steps` steps have succeeded, and false at the deadline.
  /// Throws if the job has failed.
  bool wait_for_steps(std::size_t steps, clock::time_point deadline);

 private:
  /// Returns whether this thread did some of the work.
  bool keep_file_moving();

  bound_stream stream_;
  lane& lane_;
  const job& job_;
  std::atomic<std::size_t>& claimed_;
  std::size_t workers_wanted_;
  bool helping_;
  clock::time_point moved_at_ = clock::now();
};

}  // namespace hostlink::detail
