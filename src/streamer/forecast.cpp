#include "streamer/forecast.hpp"

#include <algorithm>

namespace hostlink::detail {

forecast::forecast(std::span<const std::size_t> expected)
    : turns_(expected.begin(), expected.end()),
      capacity_(tuning::remembered_passes * std::max(expected.size(), tuning::compared_turns)) {
  turns_.erase(std::ranges::unique(turns_).begin(), turns_.end());
  period_ = turns_.size();
}

void forecast::note(std::size_t group) {
  if (latest() == group) return;
  begun_ = true;
  const bool foreseen = ahead(0) == group;
  turns_.push_back(group);
  trusted_turns_ = foreseen ? std::min(trusted_turns_ + 1, tuning::turns_ahead) : 1;
  if (!foreseen) find_period();
  if (turns_.size() > capacity_ && turns_.size() > period_ + 1) turns_.pop_front();
}

std::optional<std::size_t> forecast::ahead(std::size_t turns) const {
  if (turns >= std::min(period_, trusted_turns_)) return std::nullopt;
  return turns_[turns_.size() - period_ + turns];
}

void forecast::find_period() {
  const auto first = turns_.rbegin();  // Of the turns that are compared, which run backwards.
  const auto compared =
      first + std::min<std::ptrdiff_t>(std::ssize(turns_), tuning::compared_turns);
  std::ptrdiff_t longest = 0;
  period_ = 0;
  for (auto earlier = first + 1; earlier != turns_.rend(); ++earlier) {
    const auto alike = std::mismatch(first, compared, earlier, turns_.rend()).first - first;
    if (alike <= longest) continue;
    longest = alike;
    period_ = earlier - first;
  }
}

}  // namespace hostlink::detail
