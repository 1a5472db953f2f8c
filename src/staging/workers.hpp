#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>
#include <vector>

#include "staging/lane.hpp"

namespace hostlink::detail {

/// The threads that fill and drain the slots of every lane, but for jobs on files. They make no
/// CUDA call, and never wait on one lane. A write by the device cannot wake a thread, so while any
/// job is unfinished one of them polls, and wakes the others when there is work. Otherwise all
/// sleep. Thread-safe.
class workers {
 public:
  static workers& get();

  /// `added` must live as long as the process.
  void add(int device, lane& added);
  /// Starts or stops threads until their number is the one in the settings.
  void resize();

  /// Call after submitting a job.
  void notice_job(const protocol& terms);
  /// Runs one piece of `from` on the calling thread. Returns false if none was open.
  bool serve(lane& from);
  /// Serves `from`, alongside the workers, until `awaited`, which has failed, is finished.
  static void finish_failed(lane& from, const job& awaited);

  /// Fails every job and returns once no thread touches a caller's memory.
  void abort_all(const std::exception_ptr& cause);

 private:
  workers();

  /// Threads that sleep and wake together. Guarded by `mutex_`, but the atomics may be read freely.
  struct shift {
    std::atomic<int> size{0};
    std::atomic<int> awake{0};  // Counts a thread from the moment that it is given a ticket.
    int tickets = 0;
    std::condition_variable woken;
  };

  void work(shift& own);
  /// Where one thread is in taking turns: among the devices, and among the lanes of each.
  struct turns {
    std::size_t device = 0;
    std::vector<std::size_t> lanes;
  };
  /// Serves the next lane that needs `own`, and returns it. So each device that has work gets an
  /// equal share, however many streams it has.
  lane* serve_next(const shift& own, turns& turn);
  /// Sleeps, or polls if nobody else does. Returns when there is work, or the threads must stop.
  void rest(shift& own);
  void wake(shift& which, std::size_t awake_wanted);
  template <class Predicate>
  bool any_lane(Predicate predicate);

  struct device_lanes {
    std::array<std::atomic<lane*>, tuning::lanes_per_device> lanes{};
    std::atomic<std::size_t> count{0};
  };
  std::vector<device_lanes> devices_;

  std::mutex resizing_;
  std::vector<std::thread> threads_;
  std::atomic<bool> stopping_{false};

  std::mutex mutex_;
  shift regulars_;
  shift reserves_;  // They serve only a lane that is behind.
  bool has_poller_ = false;
};

}  // namespace hostlink::detail
