#include "streamer/buffer_map.hpp"

#include <algorithm>

#include "base/invariant.hpp"

namespace hostlink::detail {
namespace {

/// The first placement that ends after `offset`.
template <class Map>
auto first_past(Map& by_offset, std::size_t offset) {
  auto found = by_offset.upper_bound(offset);
  if (found == by_offset.begin()) return found;
  const placement& before = *std::prev(found)->second;
  return before.offset + before.bytes > offset ? std::prev(found) : found;
}

}  // namespace

std::shared_ptr<placement> buffer_map::find(std::size_t group) const {
  const auto found = by_group_.find(group);
  return found == by_group_.end() ? nullptr : found->second;
}

std::optional<std::size_t> buffer_map::room_for(
    std::size_t bytes, const std::function<bool(const placement&)>& stays) const {
  for (std::size_t offset : {next_, std::size_t{0}}) {
    auto each = first_past(by_offset_, offset);
    for (; each != by_offset_.end() && each->first < offset + bytes; ++each) {
      if (stays(*each->second)) offset = each->first + each->second->bytes;
    }
    if (offset + bytes <= bytes_) return offset;
  }
  return std::nullopt;
}

buffer_map::placements buffer_map::add(const std::shared_ptr<placement>& added) {
  next_ = added->offset + added->bytes;
  HOSTLINK_ASSERT(added->bytes > 0 && next_ <= bytes_ && !find(added->group));
  placements replaced;
  auto each = first_past(by_offset_, added->offset);
  for (; each != by_offset_.end() && each->first < next_; each = by_offset_.erase(each)) {
    HOSTLINK_ASSERT(each->second->leases == 0);
    disown(*replaced.emplace_back(each->second));
  }
  by_offset_[added->offset] = by_group_[added->group] = added;
  return replaced;
}

void buffer_map::disown(const placement& useless) {
  if (find(useless.group).get() == &useless) by_group_.erase(useless.group);
}

}  // namespace hostlink::detail
