#include "driver/emulated/emulated_capture.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace hostlink::detail {

emulated_capture::tips emulated_capture::add(work_queue::operation work, tips after,
                                             bool is_forked) {
  nodes_.push_back({std::move(work), std::move(after), is_forked});
  return {nodes_.size() - 1};
}

bool emulated_capture::ends_at(const tips& last) const {
  std::vector<bool> is_followed(nodes_.size());
  for (const std::size_t each : last) is_followed[each] = true;
  for (const node& each : nodes_) {
    for (const std::size_t earlier : each.after) is_followed[earlier] = true;
  }
  return std::ranges::count(is_followed, false) == 0;
}

std::vector<work_queue::operation> emulated_capture::in_order(bool forks_first) const {
  std::vector<std::vector<std::size_t>> followers(nodes_.size());
  std::vector<std::size_t> waits(nodes_.size());
  std::set<std::pair<bool, std::size_t>> ready;
  const auto make_ready = [&](std::size_t at) {
    ready.emplace(nodes_[at].is_forked != forks_first, at);
  };
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    for (const std::size_t earlier : nodes_[at].after) followers[earlier].push_back(at);
    waits[at] = nodes_[at].after.size();
    if (waits[at] == 0) make_ready(at);
  }
  std::vector<work_queue::operation> ordered;
  while (!ready.empty()) {
    const std::size_t next = ready.extract(ready.begin()).value().second;
    ordered.push_back(nodes_[next].work);
    for (const std::size_t each : followers[next]) {
      if (--waits[each] == 0) make_ready(each);
    }
  }
  return ordered;
}

}  // namespace hostlink::detail
