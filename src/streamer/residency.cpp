#include <hostlink/streamer.hpp>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"

namespace hostlink {
namespace {

namespace tuning = detail::tuning;

/// Gives a budget's room to groups, in the order of the steps below.
class spending {
 public:
  spending(std::span<const std::size_t> sizes, std::size_t budget)
      : sizes_(sizes), budget_(budget), plan_{.resident = std::vector<bool>(sizes.size())} {}

  residency run() {
    keep_small_groups();
    const std::size_t buffer = keep_outliers();
    keep_light_groups(buffer);
    spread(buffer);
    if (!streamed().empty()) plan_.buffer_bytes = left();
    return plan_;
  }

 private:
  [[nodiscard]] std::size_t left() const { return budget_ - plan_.resident_bytes; }

  /// The largest comes first.
  [[nodiscard]] std::vector<std::size_t> streamed() const {
    std::vector<std::size_t> groups(sizes_.size());
    std::iota(groups.begin(), groups.end(), 0);
    std::erase_if(groups, [&](std::size_t group) { return plan_.resident[group]; });
    std::ranges::sort(groups, std::greater(),
                      [&](std::size_t at) { return std::pair(sizes_[at], at); });
    return groups;
  }

  void keep(std::size_t group) {
    plan_.resident[group] = true;
    plan_.resident_bytes += sizes_[group];
  }

  /// A small group costs nearly as much time as a large one.
  void keep_small_groups() {
    std::vector<std::size_t> groups = streamed();
    const std::size_t largest = groups.empty() ? 0 : sizes_[groups.front()];
    for (; !groups.empty(); groups.pop_back()) {
      const std::size_t size = sizes_[groups.back()];
      if (size > largest / tuning::small_group_share || size > left() - largest) return;
      keep(groups.back());
    }
  }

  /// Keeps the largest groups if that lets the buffer shrink, and returns the buffer's size.
  std::size_t keep_outliers() {
    const std::vector<std::size_t> groups = streamed();
    const std::size_t floor =
        std::min(tuning::ample_buffer_bytes, left() / tuning::ample_buffer_share);
    std::size_t buffer = left();
    std::size_t outliers = 0;
    for (std::size_t count = 0, kept = 0; count < groups.size(); kept += sizes_[groups[count++]]) {
      const std::size_t wanted = std::max(floor, tuning::groups_in_buffer * sizes_[groups[count]]);
      if (wanted >= buffer || kept > left() - wanted) continue;
      buffer = wanted;
      outliers = count;
    }
    for (std::size_t at = 0; at < outliers; ++at) keep(groups[at]);
    return buffer;
  }

  /// The same bytes stream faster in fewer groups. Each layer has its share of the groups of one
  /// size, so keeping all of those or none leaves the residents spread.
  void keep_light_groups(std::size_t buffer) {
    for (std::vector<std::size_t> groups = streamed(); !groups.empty();) {
      const std::size_t size = sizes_[groups.back()];
      const auto alike =
          std::ranges::find(groups, size, [&](std::size_t at) { return sizes_[at]; });
      const auto count = static_cast<std::size_t>(groups.end() - alike);
      if (size >= tuning::light_group_bytes || count * size > left() - buffer) return;
      std::for_each(alike, groups.end(), [&](std::size_t group) { keep(group); });
      groups.erase(alike, groups.end());
    }
  }

  /// A long run of resident groups would leave the link idle, with the buffer full.
  void spread(std::size_t buffer) {
    double total = 0;
    for (const std::size_t group : streamed()) total += static_cast<double>(sizes_[group]);
    const double share = static_cast<double>(left() - buffer) / std::max(total, 1.0);
    double earned = 0;
    for (std::size_t group = 0; group < sizes_.size(); ++group) {
      if (plan_.resident[group]) continue;
      const auto size = static_cast<double>(sizes_[group]);
      earned += size * share;
      if (earned < size || sizes_[group] > left() - buffer) continue;
      earned -= size;
      keep(group);
    }
  }

  std::span<const std::size_t> sizes_;
  std::size_t budget_;
  residency plan_;
};

}  // namespace

residency plan_residency(std::span<const std::size_t> group_bytes, std::size_t device_budget) {
  const std::size_t total = std::reduce(group_bytes.begin(), group_bytes.end(), std::size_t{0});
  if (total <= device_budget) return {std::vector<bool>(group_bytes.size(), true), total, 0};
  const std::size_t least = std::ranges::max(group_bytes);
  if (device_budget < least) {
    detail::refuse(detail::text(
        "The device budget is {}, and the least that would do is {} ({} bytes), which is the size "
        "of the largest group.",
        detail::size_text(device_budget), detail::size_text(least), least));
  }
  return spending(group_bytes, device_budget).run();
}

}  // namespace hostlink
