#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <limits>
#include <mutex>

#include "base/backoff.hpp"
#include "plan/context.hpp"

namespace hostlink::detail {

/// Learns, for each power of two, whether uploads of that size are faster when the workers demote
/// what they write. That differs between CPUs, so the caller's own blocking uploads are timed with
/// and without. Thread-safe.
class store_trials {
 public:
  static store_trials& get();

  [[nodiscard]] size_set demoted_sizes() const { return demoted_.load(); }

  /// `demoted_sizes` for an upload that will be timed. Now and then it has the slower choice.
  size_set for_trial(std::size_t bytes);
  /// `tried` is what `for_trial` gave.
  void record(std::size_t bytes, size_set tried, clock::duration taken);

 private:
  struct latest_speeds {
    std::array<double, tuning::compared_uploads> speeds{};
    std::size_t count = 0;
  };
  struct one_size {
    std::size_t begun = 0;
    latest_speeds plain;
    latest_speeds demoted;
  };

  std::atomic<size_set> demoted_{usually_demoted};
  std::mutex mutex_;
  std::array<one_size, std::numeric_limits<size_set>::digits> sizes_{};
};

}  // namespace hostlink::detail
