#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <vector>

#include "staging/lane.hpp"

namespace hostlink::detail {

/// The threads that serve jobs on files, started on demand. They are apart from `workers`, so that
/// a slow file holds up no copy between memories. Thread-safe.
class file_workers {
 public:
  static file_workers& get();

  /// Has `wanted` threads awake, or as many as the settings allow, and looking at `open`. They go
  /// back to sleep when no lane has had a piece for them in a while.
  void wake(lane& open, std::size_t wanted);

 private:
  file_workers();

  [[nodiscard]] bool knows(const lane& one) const;
  void work();
  /// Serves the first lane after `cursor` that has a piece, and returns it.
  lane* serve_next(std::size_t& cursor);

  std::vector<std::atomic<lane*>> lanes_;
  std::atomic<std::size_t> lane_count_{0};

  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<std::size_t> awake_{0};  // Counts a thread from the moment that it has a ticket.
  std::size_t started_ = 0;
  std::size_t tickets_ = 0;
};

}  // namespace hostlink::detail
