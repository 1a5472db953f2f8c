#include "staging/workers.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/backoff.hpp"
#include "base/process.hpp"
#include "base/settings.hpp"
#include "staging/placement.hpp"

namespace hostlink::detail {

namespace {

/// The kernel's default would stretch every nap by 50 microseconds.
constexpr unsigned long timer_slack_ns = 2000;

/// For a job that has failed, whose pieces cost nothing whatever their kind.
void serve_any(lane& from, const backoff& pace) {
  if (const auto claimed = from.claim(from.kind())) {
    from.run(*claimed);
  } else {
    pace.pause();
  }
}

}  // namespace

workers& workers::get() {
  static auto* const instance = new workers;
  return *instance;
}

workers::workers() : devices_(driver::get().device_count()) {}

template <class Predicate>
bool workers::any_lane(Predicate predicate) {
  return std::ranges::any_of(devices_, [&](device_lanes& of) {
    return std::ranges::any_of(std::span(of.lanes).first(of.count.load()),
                               [&](std::atomic<lane*>& each) { return predicate(*each.load()); });
  });
}

void workers::add(int device, lane& added) {
  const std::lock_guard lock(mutex_);
  device_lanes& own = devices_.at(device);
  own.lanes.at(own.count) = &added;
  ++own.count;
}

void workers::resize() {
  const std::lock_guard resizing(resizing_);
  const int wanted = settings::get().threads();
  if (std::ssize(threads_) == wanted) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  regulars_.woken.notify_all();
  reserves_.woken.notify_all();
  for (std::thread& each : threads_) each.join();
  threads_.clear();
  threads_.reserve(wanted);

  const std::lock_guard lock(mutex_);
  stopping_ = false;
  for (shift* each : {&regulars_, &reserves_}) each->size = each->awake = each->tickets = 0;
  try {
    while (std::ssize(threads_) < wanted) {
      shift& own = regulars_.size < tuning::regular_workers ? regulars_ : reserves_;
      threads_.push_back(process::start_thread("hostlink-worker", [this, &own] { work(own); }));
      ++own.size;
      ++own.awake;
    }
  } catch (const std::system_error&) {
    if (threads_.empty()) throw;  // Under a limit on threads, fewer will do.
  }
}

// A worker that goes to rest lowers `awake` and then looks at the lanes; a submitter fills a lane
// and then looks at `awake`. So one of the two always sees the other.
void workers::notice_job(const protocol& terms) {
  // Leaving it to the first that wakes spares the caller, but takes one wake-up longer.
  const bool at_once = !terms.gated && terms.plan.bytes >= tuning::woken_at_once_bytes;
  wake(regulars_, at_once ? tuning::regular_workers : 1);
  if (at_once) wake(reserves_, reserves_.size);
}

void workers::wake(shift& which, std::size_t awake_wanted) {
  const auto missing = [&] {
    return static_cast<int>(std::min<std::size_t>(awake_wanted, which.size)) - which.awake;
  };
  if (missing() <= 0) return;
  auto lock = lock_briefly(mutex_);
  const int more = missing();
  if (more <= 0) return;
  which.tickets += more;
  const bool everyone = (which.awake += more) == which.size;
  lock.unlock();
  if (everyone) {
    which.woken.notify_all();
  } else {
    for (int count = 0; count < more; ++count) which.woken.notify_one();
  }
}

bool workers::serve(lane& from) {
  const auto claimed = from.claim(work_kind::memory);
  if (!claimed) return false;
  const std::size_t useful = claimed->bytes_left / tuning::bytes_per_woken_worker;
  wake(regulars_, useful);
  if (std::cmp_greater(useful, tuning::regular_workers) && from.behind()) {
    wake(reserves_, useful - tuning::regular_workers);
  }
  from.run(*claimed);
  return true;
}

void workers::finish_failed(lane& from, const job& awaited) {
  for (const backoff pace; !awaited.finished();) serve_any(from, pace);
}

lane* workers::serve_next(const shift& own, turns& turn) {
  for (std::size_t devices_tried = 0; devices_tried < devices_.size(); ++devices_tried) {
    turn.device = (turn.device + 1) % devices_.size();
    const device_lanes& of = devices_[turn.device];
    std::size_t& cursor = turn.lanes[turn.device];
    for (std::size_t tried = 0, count = of.count.load(); tried < count; ++tried) {
      cursor = (cursor + 1) % count;
      lane* candidate = of.lanes[cursor].load();
      if ((&own == &regulars_ || candidate->behind()) && serve(*candidate)) return candidate;
    }
  }
  return nullptr;
}

void workers::work(shift& own) {
  prctl(PR_SET_TIMERSLACK, timer_slack_ns);
  placement place(settings::get().threads());
  turns turn{.lanes = std::vector<std::size_t>(devices_.size())};
  while (!stopping_.load()) {
    rest(own);
    for (backoff pace; !stopping_.load();) {
      if (const lane* served = serve_next(own, turn)) {
        place.prefer(served->numa_node());
        pace.reset();
      } else if (pace.spinning()) {
        std::this_thread::yield();
      } else {
        break;
      }
    }
  }
}

void workers::rest(shift& own) {
  std::unique_lock lock(mutex_);
  --own.awake;
  const backoff pace;
  while (!stopping_.load()) {
    if (own.tickets > 0) {
      --own.tickets;
      return;
    }
    if (&own == &reserves_ || has_poller_ ||
        !any_lane([](lane& each) { return each.busy_with(work_kind::memory); })) {
      own.woken.wait(lock);
    } else if (any_lane([](lane& each) { return each.poll(work_kind::memory); })) {
      ++own.awake;
      return;
    } else {
      has_poller_ = true;
      own.woken.wait_for(lock, pace.nap());
      has_poller_ = false;
    }
  }
}

void workers::abort_all(const std::exception_ptr& cause) {
  any_lane([&](lane& each) {
    each.abort(cause);
    for (const backoff pace; each.busy();) serve_any(each, pace);
    return false;
  });
}

}  // namespace hostlink::detail
