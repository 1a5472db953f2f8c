#include "driver/emulated/residency.hpp"

#include <algorithm>

namespace hostlink::detail {

bool residency::within(const held_page& each, address_range range) {
  return range.overlaps({each.number * page, (each.number + 1) * page});
}

void residency::move_to(int device, address_range range, std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  oldest_first_.remove_if([&](const held_page& each) { return within(each, range); });
  std::size_t held = std::ranges::count(oldest_first_, device, &held_page::device);
  for (std::uintptr_t number = range.begin / page; number * page < range.end; ++number) {
    oldest_first_.push_back({number, device});
    if (++held * page <= capacity) continue;
    oldest_first_.erase(std::ranges::find(oldest_first_, device, &held_page::device));
    --held;
    ++forced_evictions_;
  }
}

void residency::move_to_host(address_range range) {
  const std::lock_guard lock(mutex_);
  oldest_first_.remove_if([&](const held_page& each) { return within(each, range); });
}

bool residency::holds(int device, address_range range) {
  const std::lock_guard lock(mutex_);
  const std::size_t held = std::ranges::count_if(oldest_first_, [&](const held_page& each) {
    return each.device == device && within(each, range);
  });
  return held == ceil_div(range.end, page) - (range.begin / page);
}

std::size_t residency::resident_bytes() {
  const std::lock_guard lock(mutex_);
  return oldest_first_.size() * page;
}

std::size_t residency::forced_evictions() {
  const std::lock_guard lock(mutex_);
  return forced_evictions_;
}

}  // namespace hostlink::detail
