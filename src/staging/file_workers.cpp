#include "staging/file_workers.hpp"

#include <algorithm>
#include <span>
#include <system_error>
#include <thread>

#include "base/backoff.hpp"
#include "base/process.hpp"
#include "base/settings.hpp"
#include "staging/placement.hpp"

namespace hostlink::detail {

file_workers& file_workers::get() {
  static auto* const instance = new file_workers;
  return *instance;
}

file_workers::file_workers() : lanes_(tuning::lanes_per_device * driver::get().device_count()) {}

bool file_workers::knows(const lane& one) const {
  return std::ranges::any_of(std::span(lanes_).first(lane_count_.load()),
                             [&](const auto& each) { return each.load() == &one; });
}

void file_workers::wake(lane& open, std::size_t wanted) {
  wanted = std::min<std::size_t>(wanted, settings::get().threads());
  if (awake_.load() >= wanted && knows(open)) return;
  auto lock = lock_briefly(mutex_);
  if (!knows(open)) {
    lanes_.at(lane_count_) = &open;
    ++lane_count_;
  }
  try {
    for (; started_ < wanted; ++started_) {
      process::start_thread("hostlink-file", [this] { work(); }).detach();
    }
  } catch (const std::system_error&) {
    wanted = started_;  // Under a limit on threads, fewer will do: the caller helps.
  }
  const std::size_t more = wanted - std::min(wanted, awake_.load());
  awake_ += more;
  tickets_ += more;
  lock.unlock();
  for (std::size_t count = 0; count < more; ++count) woken_.notify_one();
}

lane* file_workers::serve_next(std::size_t& cursor) {
  const std::size_t count = lane_count_.load();
  for (std::size_t tried = 0; tried < count; ++tried) {
    cursor = (cursor + 1) % count;
    lane* candidate = lanes_[cursor].load();
    if (const auto piece = candidate->claim(work_kind::file)) {
      candidate->run(*piece);
      return candidate;
    }
  }
  return nullptr;
}

void file_workers::work() {
  placement place(settings::get().threads());
  for (std::size_t cursor = 0;; --awake_) {
    {
      std::unique_lock lock(mutex_);
      woken_.wait(lock, [&] { return tickets_ > 0; });
      --tickets_;
    }
    for (backoff pace; pace.spinning();) {
      if (const lane* served = serve_next(cursor)) {
        place.prefer(served->numa_node());
        pace.reset();
      } else {
        std::this_thread::yield();
      }
    }
  }
}

}  // namespace hostlink::detail
