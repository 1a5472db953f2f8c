#include "streamer/sender.hpp"

#include <utility>

namespace hostlink::detail {

sender::sender(int device, bool reads_files) : stream_({.device = device}) {
  if (reads_files) thread_.emplace("hostlink-stream", [this] { serve(); });
}

void sender::send(errand next) {
  if (!thread_) {
    run(next);
    return;
  }
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(next));
  changed_.notify_one();
}

void sender::run(const errand& due) {
  try {
    owed_.insert(owed_.end(), due.after.begin(), due.after.end());
    for (; !owed_.empty(); owed_.pop_back()) driver::get().wait_event(bound(), owed_.back()->get());
    if (!due.result->cancelled.load()) due.source->send(due.room, bound());
    driver::get().record(bound(), due.result->arrived.get());
    due.result->promise.set_value();
  } catch (...) {
    due.result->promise.set_exception(std::current_exception());
  }
}

void sender::serve() {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const errand due = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run(due);
  }
}

void sender::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  thread_.reset();
}

}  // namespace hostlink::detail
