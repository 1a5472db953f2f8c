#pragma once

#include <algorithm>
#include <vector>

#include "trace/event.hpp"

namespace hostlink::cli {

/// The time that some intervals cover together.
class coverage {
 public:
  /// In the order of their starts.
  void add(interval next) {
    if (!parts_.empty() && next.start <= parts_.back().end) {
      parts_.back().end = std::max(parts_.back().end, next.end);
    } else {
      parts_.push_back(next);
    }
  }

  [[nodiscard]] double seconds() const {
    double total = 0;
    for (const interval& each : parts_) total += each.seconds();
    return total;
  }

  [[nodiscard]] double seconds_within(interval window) const {
    double total = 0;
    for (auto each = std::ranges::upper_bound(parts_, window.start, {}, &interval::end);
         each != parts_.end() && each->start < window.end; ++each) {
      total +=
          interval{std::max(each->start, window.start), std::min(each->end, window.end)}.seconds();
    }
    return total;
  }

  [[nodiscard]] double seconds_within(const coverage& other) const {
    double total = 0;
    for (const interval& each : other.parts_) total += seconds_within(each);
    return total;
  }

 private:
  std::vector<interval> parts_;
};

}  // namespace hostlink::cli
