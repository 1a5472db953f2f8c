#include "base/monitor.hpp"

#include <thread>
#include <utility>

#include "base/process.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {

monitor::monitor(std::function<bool()> check) : check_(std::move(check)) {}

void monitor::start() {
  if (started_.load()) return;
  const std::lock_guard lock(mutex_);
  if (!started_.load()) process::start_thread("hostlink-watch", [this] { run(); }).detach();
  started_ = true;
}

void monitor::notice() {
  if (wanted_.load() || wanted_.exchange(true)) return;
  const std::lock_guard lock(mutex_);
  noticed_.notify_one();
}

void monitor::stop() {
  const std::lock_guard lock(checking_);
  stopped_ = true;
}

void monitor::run() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      noticed_.wait(lock, [&] { return wanted_.load(); });
    }
    std::this_thread::sleep_for(tuning::monitor_period);
    const std::lock_guard lock(checking_);
    if (stopped_) return;
    wanted_ = false;
    if (check_()) wanted_ = true;
  }
}

}  // namespace hostlink::detail
