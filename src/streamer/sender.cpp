#include "streamer/sender.hpp"

#include <system_error>
#include <utility>

#include "base/process.hpp"

namespace hostlink::detail {
namespace {

void add_to(sender::hazards& all, const sender::hazards& more) {
  all.uses.insert(all.uses.end(), more.uses.begin(), more.uses.end());
  all.sendings.insert(all.sendings.end(), more.sendings.begin(), more.sendings.end());
}

}  // namespace

void wait_until_enqueued(const arrival& sending) {
  wait_until([&](const backoff&) {
    process::require_usable();
    const bool ready = sending.enqueued.wait_for(tuning::check_period) == std::future_status::ready;
    return ready ? poll_result::finished : poll_result::advanced;
  });
}

sender::sender(int device, bool reads_files) {
  static_assert(tuning::file_streams > 1);
  const std::size_t count = reads_files ? tuning::file_streams : 1;
  while (lines_.size() < count) lines_.emplace_back(device);
}

void sender::follow(bound_stream other) const {
  for (const line& each : lines_) driver::get().wait_stream(each.bound(), other);
}

void sender::join() const {
  for (std::size_t at = 1; at < lines_.size(); ++at) {
    driver::get().wait_stream(bound(), lines_[at].bound());
  }
}

// A group evicts the whole of another, so the next group may take room whose hazards only the first
// was given.
void sender::send(errand next) {
  for (line& each : lines_) add_to(each.passed_by, next.after);
  line& chosen = lines_[errands_++ % lines_.size()];
  next.after = std::exchange(chosen.passed_by, {});
  // The other stream's next group may take that room without waiting for this errand.
  if (reads_files()) next.evicted.clear();
  next.is_awaited = next.is_awaited && !reads_files();
  chosen.send(std::move(next));
}

void sender::stop() {
  for (line& each : lines_) each.stop();
}

sender::line::line(int device) : stream_({.device = device}) {
  try {
    thread_.emplace("hostlink-stream", [this] { serve(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the caller will send.
  }
}

bool sender::line::is_idle() {
  const std::lock_guard lock(mutex_);
  return queue_.empty();
}

void sender::line::send(errand next) {
  if (!thread_ || (next.is_awaited && is_idle())) {
    run(next);
    return;
  }
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(next));
  changed_.notify_one();
}

void sender::line::wait_for_owed() {
  driver& gpu = driver::get();
  auto& [uses, sendings] = owed_;
  for (; !uses.empty(); uses.pop_back()) gpu.wait_event(bound(), uses.back()->get());
  for (; !sendings.empty(); sendings.pop_back()) {
    wait_until_enqueued(*sendings.back());
    gpu.wait_event(bound(), sendings.back()->arrived.get());
  }
}

void sender::line::run(const errand& due) {
  CUevent_st* const arrived = due.result->arrived.get();
  try {
    add_to(owed_, due.after);
    wait_for_owed();
    for (const std::span<std::byte> room : due.evicted) driver::get().forget(bound(), room);
    const bool is_in_vain = due.groups.size() == 1 && due.result->cancelled.load();
    if (!is_in_vain) group_source::send(due.groups, bound());
    driver::get().record(bound(), arrived);
    due.result->promise.set_value();
  } catch (...) {
    // Some of the group's arrays may be on their way, and the room's next group must follow them.
    process::clean_up([&] { driver::get().record_or_sync(bound(), arrived); });
    due.result->promise.set_exception(std::current_exception());
  }
}

void sender::line::serve() {
  for (std::unique_lock lock(mutex_);; queue_.pop_front()) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    errand due = std::move(queue_.front());
    lock.unlock();
    run(std::exchange(due, {}));
    lock.lock();
  }
}

void sender::line::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  thread_.reset();
}

}  // namespace hostlink::detail
