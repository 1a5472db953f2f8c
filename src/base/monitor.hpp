#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

namespace hostlink::detail {

/// A thread that runs a check now and then while there is something to check, and sleeps
/// otherwise. It must live as long as the process.
class monitor {
 public:
  /// `check` returns whether it wants to run again.
  explicit monitor(std::function<bool()> check);

  /// Starts the thread unless it is there. Throws `std::system_error` if none can be started.
  void start();
  /// Makes sure that the check runs again. Cheap while it is running anyway.
  void notice();
  /// Returns once the check is not running, and never runs it again.
  void stop();

 private:
  void run();

  std::function<bool()> check_;
  std::atomic<bool> started_{false};
  std::atomic<bool> wanted_{false};
  std::mutex mutex_;
  std::condition_variable noticed_;
  std::mutex checking_;
  bool stopped_ = false;
};

}  // namespace hostlink::detail
