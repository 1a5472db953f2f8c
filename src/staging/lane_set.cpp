#include "staging/lane_set.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/invariant.hpp"
#include "base/waiting.hpp"
#include "staging/workers.hpp"

namespace hostlink::detail {

lane_set::entry::entry(pinned_claim claim, int device)
    : memory(std::move(claim), device, false),
      staging({memory.data(), memory.size()},
              static_cast<std::byte*>(driver::get().mapped_address(device, memory.data())),
              driver::get().traits(device).numa_node) {}

lane_set::lease::lease(lane_set& owner, entry& held, std::uint64_t stream_id, work_kind kind,
                       std::shared_ptr<completion> predecessor)
    : owner_(owner),
      held_(held),
      stream_id_(stream_id),
      kind_(kind),
      predecessor_(std::move(predecessor)) {}

lane& lane_set::lease::get() const { return held_.staging; }

bool lane_set::lease::is_vacant() const { return held_.is_vacant(); }

lane_set::lease::~lease() {
  const std::lock_guard lock(owner_.mutex_);
  HOSTLINK_ASSERT(held_.held && owner_.with_files_ <= tuning::file_lanes_per_device);
  held_.held = false;
  if (kind_ == work_kind::file) --owner_.with_files_;
  if (last_) {
    held_.stream_id = stream_id_;
    std::swap(held_.last, last_);
    auto& entries = owner_.entries_;
    entries.splice(entries.end(), entries,
                   std::ranges::find_if(entries, [&](entry& each) { return &each == &held_; }));
  }
  owner_.changed_.notify_all();
}

template <class Predicate>
lane_set::entry* lane_set::take(Predicate predicate) {
  const auto found = std::ranges::find_if(entries_, [&](entry& each) {
    return !each.held && !each.staging.retired() && predicate(each);
  });
  if (found == entries_.end()) return nullptr;
  found->held = true;
  return &*found;
}

/// Takes a retired lane that the device has left. Asking that breaks a graph capture, so it is done
/// only when lanes are running short.
lane_set::entry* lane_set::restore_one() {
  driver& gpu = driver::get();
  for (entry& each : entries_) {
    if (each.held || !each.staging.retired() || each.staging.busy()) continue;
    if (!each.fence) {
      auto fence = std::make_unique<pooled_event>(device_);
      gpu.record_device(device_, fence->get());
      each.fence = std::move(fence);
    }
    const backoff pace;  // Even on an idle device, the fence takes a moment.
    while (!gpu.event_done(device_, each.fence->get()) && pace.spinning()) relax();
    if (!gpu.event_done(device_, each.fence->get())) continue;
    each.staging.restore();
    each.fence = nullptr;
    each.last = nullptr;
    each.held = true;
    return &each;
  }
  return nullptr;
}

/// Pins a lane, or a smaller one if that is refused, with the lock released.
lane_set::entry* lane_set::grow(std::unique_lock<std::mutex>& lock) {
  ++growing_;
  lock.unlock();
  std::list<entry> made;
  std::exception_ptr failure;
  bool refused = false;
  try {
    workers::get().resize();
    for (std::size_t bytes = lane_allowance(); made.empty() && bytes >= tuning::min_lane_bytes;
         bytes /= 4) {
      auto claim = pinned_claim::take(pinned_use::staging, bytes);
      try {
        if (claim) made.emplace_back(std::move(*claim), device_);
      } catch (const error& each) {
        if (each.code() != errc::out_of_pinned_memory) throw;
        refused = true;
      }
    }
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --growing_;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
  if (made.empty()) {
    if (refused) next_attempt_ = clock::now() + tuning::lane_retry_period;
    return nullptr;
  }
  entries_.splice(entries_.end(), made);
  HOSTLINK_ASSERT(entries_.size() <= tuning::lanes_per_device);
  workers::get().add(device_, entries_.back().staging);
  return &entries_.back();
}

/// Takes a lane, if any is to be had now, and says whether another stream's transfer is still in
/// it.
std::pair<lane_set::entry*, bool> lane_set::find(std::uint64_t stream_id, bool reads_ahead,
                                                 std::unique_lock<std::mutex>& lock) {
  const auto is_own = [&](const entry& e) { return e.last && e.stream_id == stream_id; };
  const auto is_filled = [&](const entry& e) { return is_own(e) && !e.is_vacant(); };
  for (bool may_grow = true;; may_grow = false) {
    const bool seeks_vacant =
        reads_ahead &&
        std::cmp_less(std::ranges::count_if(entries_, is_filled), tuning::file_lanes_per_stream);
    if (entry* own = seeks_vacant ? nullptr : take(is_own)) return {own, false};
    if (entry* vacant = take(std::mem_fn(&entry::is_vacant))) return {vacant, false};
    may_grow = may_grow && entries_.size() + growing_ < tuning::lanes_per_device &&
               clock::now() >= next_attempt_;
    if (entry* own = may_grow ? nullptr : take(is_own)) return {own, false};
    const auto retired =
        std::ranges::count_if(entries_, [](entry& e) { return e.staging.retired(); });
    if (!may_grow || std::cmp_greater_equal(retired, tuning::lanes_per_device / 2)) {
      if (entry* restored = restore_one()) return {restored, false};
    }
    if (!may_grow) return {take([](entry&) { return true; }), true};
    if (entry* fresh = grow(lock)) return {fresh, false};
  }
}

std::unique_ptr<lane_set::lease> lane_set::acquire(std::uint64_t stream_id, work_kind kind,
                                                   bool reads_ahead) {
  std::unique_ptr<lease> taken;
  // The caller's checks run between attempts, when this thread has no claim on any lane.
  wait_until([&](const backoff&) {
    std::unique_lock lock(mutex_);
    if (kind != work_kind::file || with_files_ + growing_ < tuning::file_lanes_per_device) {
      if (const auto [held, in_use] = find(stream_id, reads_ahead, lock); held != nullptr) {
        taken =
            std::make_unique<lease>(*this, *held, stream_id, kind, in_use ? held->last : nullptr);
        if (kind == work_kind::file) ++with_files_;
        return poll_result::finished;
      }
      if (growing_ == 0 && std::ranges::none_of(entries_, &entry::held)) {
        return poll_result::finished;
      }
    }
    changed_.wait_for(lock, tuning::check_period);
    return poll_result::advanced;
  });
  return taken;
}

std::vector<std::shared_ptr<completion>> lane_set::unfinished() {
  std::vector<std::shared_ptr<completion>> newest;
  const std::lock_guard lock(mutex_);
  for (const entry& each : entries_) {
    if (each.last && each.staging.busy()) newest.push_back(each.last);
  }
  return newest;
}

}  // namespace hostlink::detail
