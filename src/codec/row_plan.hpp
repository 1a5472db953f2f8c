// Counting, admission and eviction, for the kernel and the host alike.
//
// A `Team` is the threads that run the code together. It has `rank()`, `size()` and `sync()`;
// `least(value)` over its threads, which also syncs; and the atomic `add`, `raise`, `exchange` and
// `publish`.
#pragma once

#include <cstdint>

#include "codec/row_work.hpp"

namespace hostlink::detail::codec {

template <class Team>
class row_planner {
 public:
  HOSTLINK_ANYWHERE row_planner(const row_work& work, Team& team)
      : work_(work), pool_(work.pool), team_(team) {}

  HOSTLINK_ANYWHERE void run() {
    if (work_.forgets) {
      for_each(pool_.slot_count > 0 ? work_.rows : 0,
               [&](std::uint32_t row) { vacate(work_.first_in_pool + row); });
      return;
    }
    for_each(work_.requests, [&](std::uint32_t request) { resolve(request); });
    for_each(work_.requests, [&](std::uint32_t request) { look_up(request); });
    if (pool_.counts == nullptr) return;
    if (pool_.slot_count > 0) admit_in_order();
    for_each(work_.requests, [&](std::uint32_t request) {
      const row_task& task = work_.tasks[request];
      if (task.action >= row_action::pass) pool_.wanted[work_.first_in_pool + task.row] = 0;
    });
    if (pool_.tally->uses_since_decay * decay_period_share >= pool_.rows) decay();
  }

 private:
  static constexpr unsigned long long no_victim = ~0ULL;

  template <class Action>
  HOSTLINK_ANYWHERE void for_each(std::uint32_t count, const Action& action) {
    for (std::uint32_t at = team_.rank(); at < count; at += team_.size()) action(at);
    team_.sync();
  }

  HOSTLINK_ANYWHERE void vacate(std::uint32_t row) {
    if (pool_.slot_of[row] != 0) pool_.row_in[pool_.slot_of[row] - 1] = 0;
    pool_.slot_of[row] = 0;
  }

  HOSTLINK_ANYWHERE void resolve(std::uint32_t request) {
    const std::int64_t index = work_.index_at(request);
    row_task task{row_action::pass, work_.row_for(index), 0, 0};
    if (task.row == work_.rows) {
      const bool has_place = !work_.skips_strays && !work_.keeps_places;
      task.action = has_place ? row_action::poison : row_action::none;
      if (!work_.skips_strays)
        Team::publish(work_.stray, stray_report::of(work_.array, index).word);
    } else if (pool_.counts != nullptr) {
      Team::raise(&pool_.wanted[work_.first_in_pool + task.row], work_.requests - request);
    }
    work_.tasks[request] = task;
  }

  HOSTLINK_ANYWHERE void look_up(std::uint32_t request) {
    row_task& task = work_.tasks[request];
    if (task.action != row_action::pass) return;
    const std::uint32_t row = work_.first_in_pool + task.row;
    if (pool_.counts != nullptr) {
      if (const std::uint32_t first = work_.requests - pool_.wanted[row]; first != request) {
        task.action = row_action::none;
        if (!work_.keeps_places) task.next = Team::exchange(&work_.tasks[first].next, request + 1);
        return;
      }
      if (pool_.slot_of[row] != 0) {
        task.action = row_action::hit;
        task.slot = pool_.slot_of[row] - 1;
      }
    }
    if (work_.is_counted) count_use(row, task.action == row_action::hit);
  }

  HOSTLINK_ANYWHERE void count_use(std::uint32_t row, bool is_hit) {
    Team::add(&pool_.tally->uses, 1ULL);
    if (pool_.counts == nullptr) return;
    if (is_hit) Team::add(&pool_.tally->hits, 1ULL);
    Team::add(&pool_.tally->uses_since_decay, 1U);
    Team::add(&pool_.tally->uses_by_level[level_of(pool_.counts[row])], level_weight);
    pool_.counts[row] = at_most(pool_.counts[row] + use_weight, most_uses);
  }

  /// The worth of a slot's row above the slot's number, so that the least is the first to go. A
  /// free slot is worth nothing, and one that this batch uses is never a victim.
  HOSTLINK_ANYWHERE unsigned long long find_victim() {
    unsigned long long least = no_victim;
    for (std::uint32_t slot = team_.rank(); slot < pool_.slot_count; slot += team_.size()) {
      const std::uint32_t holder = pool_.row_in[slot];
      if (holder != 0 && pool_.wanted[holder - 1] != 0) continue;
      const unsigned long long worth = holder == 0 ? 0 : pool_.counts[holder - 1] + 1;
      const unsigned long long own = (worth << 32) | slot;
      least = own < least ? own : least;
    }
    return team_.least(least);
  }

  /// The most that a slot may be worth for a missing row to take it: the row's count before this
  /// use, since with it, passes over all rows would evict each just before its turn. A first use
  /// outweighs only a row that has never been used.
  [[nodiscard]] HOSTLINK_ANYWHERE std::uint32_t claim_of(std::uint32_t row) const {
    if (!work_.is_counted) return 0;
    return pool_.counts[row] > use_weight ? pool_.counts[row] - use_weight : 1;
  }

  HOSTLINK_ANYWHERE void admit_in_order() {
    const bool is_prefetch = work_.most_prefetched > 0;
    std::uint32_t left = is_prefetch ? work_.most_prefetched : work_.requests;
    unsigned long long victim = no_victim;
    for (std::uint32_t request = 0; request < work_.requests && left > 0; ++request) {
      row_task& task = work_.tasks[request];
      if (task.action != row_action::pass) continue;
      if (victim == no_victim) victim = find_victim();
      if (victim == no_victim) break;
      const std::uint32_t row = work_.first_in_pool + task.row;
      if (!is_prefetch && victim >> 32 > claim_of(row)) continue;
      team_.sync();  // Every thread has read the task.
      if (team_.rank() == 0) {
        task.action = row_action::admit;
        task.slot = static_cast<std::uint32_t>(victim);
        if (pool_.row_in[task.slot] != 0) vacate(pool_.row_in[task.slot] - 1);
        pool_.row_in[task.slot] = row + 1;
        pool_.slot_of[row] = task.slot + 1;
        pool_.filled[task.slot] = 0;
        if (is_prefetch) ++pool_.tally->prefetches;
      }
      team_.sync();
      --left;
      victim = no_victim;
    }
    team_.sync();
  }

  HOSTLINK_ANYWHERE void decay() {
    std::uint32_t* levels = pool_.tally->uses_by_level;
    for_each(pool_.rows,
             [&](std::uint32_t at) { pool_.counts[at] -= pool_.counts[at] >> decay_shift; });
    for_each(count_levels, [&](std::uint32_t at) { levels[at] -= levels[at] >> level_shift; });
    if (team_.rank() == 0) pool_.tally->uses_since_decay = 0;
  }

  const row_work& work_;
  const row_pool& pool_;
  Team& team_;
};

}  // namespace hostlink::detail::codec
