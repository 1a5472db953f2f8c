#include "memory/deferred_releases.hpp"

#include <utility>

namespace hostlink::detail {

void deferred_releases::release_or_defer(address_range range, action release) {
  pending_copies copies(range);
  if (copies.empty()) {
    release();
    return;
  }
  const std::lock_guard lock(mutex_);
  items_.push_back({std::move(copies), range.size(), std::move(release)});
  bytes_ += range.size();
}

void deferred_releases::run(item& due) {
  bytes_ -= due.bytes;
  due.release();
}

void deferred_releases::collect() {
  if (bytes_ == 0) return;
  std::list<item> due;
  {
    const std::lock_guard lock(mutex_);
    for (auto next = items_.begin(); next != items_.end();) {
      const auto each = next++;
      if (each->copies.ended()) due.splice(due.end(), items_, each);
    }
  }
  for (item& each : due) run(each);
}

bool deferred_releases::wait_for_one() {
  std::list<item> oldest;
  {
    const std::lock_guard lock(mutex_);
    if (items_.empty()) return false;
    oldest.splice(oldest.end(), items_, items_.begin());
  }
  oldest.front().copies.wait();
  run(oldest.front());
  return true;
}

deferred_releases& deferred_frees() {
  static auto* const instance = new deferred_releases;
  return *instance;
}

void free_after_copies(address_range range, deferred_releases::action release) {
  deferred_frees().release_or_defer(range, std::move(release));
  deferred_frees().collect();
}

}  // namespace hostlink::detail
