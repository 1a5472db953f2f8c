// The one place where a caller's thread waits, and so where its Ctrl-C and its progress are served.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/backoff.hpp"

namespace hostlink::detail {

/// What a check throws to end a call at once. Work that is enqueued runs on, so whoever may throw
/// this must have given the call's transfers the owners of their memory.
struct interrupted {
  std::exception_ptr cause = nullptr;
};

/// While it lives, this thread's waits call `check` now and then, and those of the scopes around
/// it. A check may run any code, and may throw. A scope with no check keeps the outer ones from
/// running.
class check_scope {
 public:
  explicit check_scope(std::function<void()> check = nullptr);
  check_scope(const check_scope&) = delete;
  check_scope& operator=(const check_scope&) = delete;
  ~check_scope();

  /// Whether this thread has a check, and so must not block in the driver.
  static bool active();
  static void run_if_due();

 private:
  std::function<void()> check_;
  check_scope* outer_;
  clock::time_point due_{};
};

/// A lock under which no check runs, since a check could come back for the same lock.
class uninterrupted_lock {
 public:
  explicit uninterrupted_lock(std::mutex& mutex) : lock_(mutex) {}

 private:
  check_scope no_checks_;
  std::lock_guard<std::mutex> lock_;
};

enum class poll_result { finished, advanced, stalled };

inline constexpr clock::time_point no_deadline = clock::time_point::max();

/// Calls `poll` until it has finished, pausing while it stalls. Returns false at the deadline.
template <class Poll>
bool wait_until(const Poll& poll, clock::time_point deadline = no_deadline,
                clock::duration spin_time = tuning::spin_time) {
  for (backoff pace(spin_time);;) {
    const poll_result result = poll(std::as_const(pace));
    if (result == poll_result::finished) return true;
    if (clock::now() >= deadline) return false;
    check_scope::run_if_due();
    result == poll_result::advanced ? pace.reset() : pace.pause();
  }
}

/// Work on a thread of its own. Destroying the task interrupts that thread's waits, and joins it.
class background_task {
 public:
  /// Throws `std::system_error` if no thread can be started.
  background_task(const char* name, std::function<void()> work);
  background_task(const background_task&) = delete;
  background_task& operator=(const background_task&) = delete;
  ~background_task();

  /// Each throws what the work threw.
  [[nodiscard]] bool done(clock::duration patience = {}) const;
  void wait() const;

 private:
  std::atomic<bool> stopping_{false};
  std::shared_future<void> result_;
  std::thread thread_;
};

}  // namespace hostlink::detail
