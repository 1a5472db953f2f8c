#include "staging/lane.hpp"

#include <algorithm>

#include "base/backoff.hpp"
#include "base/invariant.hpp"

namespace hostlink::detail {
namespace {

/// The counters follow the ring, far enough apart that no prefetcher pairs their lines.
constexpr std::size_t counter_spacing = 2 * KiB;

std::uint32_t& counter_at(std::byte* address) {
  return *new (address) std::uint32_t{lane::first_count};
}

std::uint32_t after(std::uint32_t base, std::size_t count) {
  return base + static_cast<std::uint32_t>(count);
}

std::size_t pieces_in(const slot_plan& plan, std::size_t step) {
  return ceil_div(plan.step_bytes(step), plan.piece_bytes);
}

}  // namespace

lane::lane(std::span<std::byte> memory, std::byte* mapped, int numa_node)
    : ring_(memory.first(memory.size() - (2 * counter_spacing))),
      device_counter_(counter_at(memory.data() + ring_.size())),
      host_counter_(counter_at(memory.data() + ring_.size() + counter_spacing)),
      mapped_counters_(mapped + ring_.size()),
      numa_node_(numa_node) {}

counter_value lane::counter_in_place(std::size_t offset, std::uint32_t value) const {
  return {mapped_counters_ + offset,
          reinterpret_cast<std::uint32_t*>(ring_.data() + ring_.size() + offset), value};
}

std::optional<counter_value> lane::device_counter_at(const job& owner,
                                                     std::optional<std::size_t> value) const {
  if (!value) return std::nullopt;
  return counter_in_place(0, after(owner.device_base_, *value));
}

std::optional<counter_value> lane::host_counter_at(const job& owner,
                                                   std::optional<std::size_t> value) const {
  if (!value) return std::nullopt;
  return counter_in_place(counter_spacing, after(owner.host_base_, *value));
}

bool lane::reached(const job& owner, std::size_t steps) const {
  const std::uint32_t count = host_counter_.load(std::memory_order_acquire);
  return static_cast<std::int32_t>(count - after(owner.host_base_, steps)) >= 0;
}

std::size_t lane::claimed_bytes(const job& owner) const {
  const std::uint64_t pieces =
      std::max(next_piece_.load(), owner.first_piece_) - owner.first_piece_;
  return std::min(pieces * owner.terms_.plan.piece_bytes, owner.terms_.plan.bytes);
}

slot_plan lane::plan_next(std::size_t bytes, std::size_t max_piece_bytes) {
  const slot_plan plan = plan_slots(bytes, ring_.size(), ring_used_to_, max_piece_bytes);
  ring_used_to_ = plan.ring_offset(bytes);
  return plan;
}

void lane::submit(const std::shared_ptr<job>& next) {
  const protocol& terms = next->terms_;
  HOSTLINK_ASSERT(terms.plan.bytes > 0 && terms.plan.slot_bytes % terms.plan.piece_bytes == 0);
  HOSTLINK_ASSERT(terms.way == direction::host_to_host ||
                  terms.plan.slots * terms.plan.slot_bytes <= ring_.size());
  const auto lock = lock_briefly(mutex_);
  // Only a gate keeps a job's workers from running ahead of the stream's earlier jobs.
  HOSTLINK_ASSERT(terms.gated || jobs_.empty());
  jobs_.push_back(next);
  next->device_base_ = device_end_;
  next->host_base_ = host_end_;
  next->first_piece_ = pieces_end_;
  device_end_ = after(device_end_, terms.device_total());
  host_end_ = after(host_end_, terms.plan.steps());
  pieces_end_ += terms.plan.pieces_before(terms.plan.steps());
  if (aborted_) mark_failed(*next, aborted_);
  advance();
}

bool lane::poll(work_kind wanted) {
  if (!busy_with(wanted)) return false;
  if (device_counter_.load(std::memory_order_relaxed) != device_seen_.load()) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) advance();
  }
  return next_piece_.load(std::memory_order_relaxed) < open_pieces_.load();
}

bool lane::behind() const {
  return next_piece_.load(std::memory_order_relaxed) <
         keeping_up_from_.load(std::memory_order_relaxed);
}

std::optional<lane::piece> lane::claim(work_kind wanted) {
  if (!poll(wanted)) return std::nullopt;
  std::uint64_t number = next_piece_.load();
  for (std::uint64_t open = 0; number < (open = open_pieces_.load());) {
    // Asked again, after the piece is known to be open: the first job may be another by now.
    if (kind() != wanted) break;
    if (!next_piece_.compare_exchange_weak(number, number + 1)) continue;
    job* owner = head_.load();  // It cannot finish before this piece does.
    return piece{owner, number - owner->first_piece_,
                 (open - number - 1) * owner->terms_.plan.piece_bytes};
  }
  return std::nullopt;
}

void lane::run(piece claimed) {
  job& owner = *claimed.owner;
  const slot_plan plan = owner.terms_.plan;  // A copy: the job may be gone once the piece counts.
  const std::size_t offset = claimed.index * plan.piece_bytes;
  HOSTLINK_ASSERT(offset < plan.bytes && !owner.finished());
  if (!owner.failed_.load()) {
    const bool slotted = owner.terms_.way != direction::host_to_host;
    try {
      std::byte* slot = slotted ? &ring_[plan.ring_offset(offset)] : nullptr;
      const std::size_t bytes = std::min(plan.piece_bytes, plan.bytes - offset);
      // Only the slot that the device gave up last is left to do.
      claimed.bytes_left < plan.slot_bytes ? owner.work_->run_at_leisure(offset, slot, bytes)
                                           : owner.work_->run(offset, slot, bytes);
    } catch (...) {
      fail(owner, std::current_exception());
    }
  }
  const std::size_t step = offset / plan.slot_bytes;
  if (done_.at(step % plan.slots).fetch_add(1) + 1 == pieces_in(plan, step)) {
    const auto lock = lock_briefly(mutex_);
    advance();
  }
}

void lane::mark_failed(job& one, const std::exception_ptr& cause) {
  if (one.finished() || one.failed_.load()) return;
  one.failure_ = cause;
  one.failed_ = true;
}

bool lane::fail(job& one, const std::exception_ptr& cause) {
  const std::lock_guard lock(mutex_);
  const bool begun = head_.load() == &one;
  mark_failed(one, cause);
  advance();
  return begun;
}

void lane::abort(const std::exception_ptr& cause) {
  const std::lock_guard lock(mutex_);
  retire();
  if (!aborted_) aborted_ = cause;
  for (const auto& each : jobs_) mark_failed(*each, cause);
  advance();
}

void lane::restore() {
  const std::lock_guard lock(mutex_);
  HOSTLINK_ASSERT(jobs_.empty());
  aborted_ = nullptr;
  retired_ = false;
}

void lane::advance() {
  // Acquire: what the stream wrote before the counter is visible to whoever runs a piece.
  const std::uint32_t device = device_counter_.load(std::memory_order_acquire);
  device_seen_ = device;
  while (!jobs_.empty() && publish_finished_steps(*jobs_.front())) {
    jobs_.pop_front();
    published_steps_ = 0;
  }
  job* head = jobs_.empty() ? nullptr : jobs_.front().get();
  if (head != nullptr) kind_ = head->failed_.load() ? work_kind::memory : head->terms_.kind;
  head_ = head;
  if (head != nullptr) open_steps(*head, device);
}

/// Returns whether the job is finished.
bool lane::publish_finished_steps(job& head) {
  const slot_plan& plan = head.terms_.plan;
  for (;;) {
    auto& done = done_.at(published_steps_ % plan.slots);
    HOSTLINK_ASSERT(done.load() <= pieces_in(plan, published_steps_));
    if (done.load() != pieces_in(plan, published_steps_)) return false;
    done = 0;
    const bool last = ++published_steps_ == plan.steps();
    // Before the counter, so that a transfer is done whenever its stream is.
    if (last) head.finished_.store(true, std::memory_order_release);
    // Release: the device, once it sees the counter, sees every worker's stores.
    host_counter_.store(after(head.host_base_, published_steps_), std::memory_order_release);
    if (last) return true;
  }
}

void lane::open_steps(const job& head, std::uint32_t device) {
  const protocol& terms = head.terms_;
  // Negative while the stream is still in an earlier job, or after one that failed.
  const auto progress = static_cast<std::int32_t>(device - head.device_base_);
  const std::size_t allowed =
      head.failed_.load() ? terms.plan.steps() : terms.open_steps(std::max(progress, 0));
  const std::size_t steps = std::min(allowed, published_steps_ + terms.plan.slots);
  // A piece that was open may have been claimed, so none is ever closed again.
  HOSTLINK_ASSERT(head.first_piece_ + terms.plan.pieces_before(steps) >= open_pieces_.load());
  open_pieces_ = head.first_piece_ + terms.plan.pieces_before(steps);
  const std::size_t overdue = steps > 0 && !terms.wants_every_worker() ? steps - 1 : steps;
  keeping_up_from_ = head.first_piece_ + terms.plan.pieces_before(overdue);
}

}  // namespace hostlink::detail
