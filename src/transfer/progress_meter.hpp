#pragma once

#include <hostlink/file.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>

#include "base/waiting.hpp"

namespace hostlink::detail {

/// Passes the progress of a plan's files on to a caller's function, from this thread's waits and no
/// more often than a person can use.
class progress_meter {
 public:
  progress_meter(const progress_function& report, std::size_t total)
      : report_(report), total_(total) {
    if (!report || total == 0) return;
    note();
    scope_.emplace([this] { note(); });
  }

  /// Begins a leg that counts as `bytes`, and returns its counter, which runs up to `packed_bytes`.
  std::atomic<std::size_t>& begin_leg(std::size_t bytes, std::size_t packed_bytes) {
    before_ = done();
    bytes_ = bytes;
    packed_bytes_ = packed_bytes;
    counter_ = 0;
    return counter_;
  }

  /// Reports the total, which nothing else does.
  void finish() {
    if (!scope_) return;
    scope_.reset();
    report_(total_, total_);
  }

 private:
  [[nodiscard]] std::size_t done() const {
    return before_ + bytes_ - std::min(bytes_, packed_bytes_ - counter_.load());
  }

  void note() {
    if (clock::now() < next_report_) return;
    report_(std::min(done(), total_ - 1), total_);
    next_report_ = clock::now() + tuning::progress_period;
  }

  const progress_function& report_;
  std::size_t total_;
  std::size_t before_ = 0;
  std::size_t bytes_ = 0;
  std::size_t packed_bytes_ = 0;
  std::atomic<std::size_t> counter_{0};
  clock::time_point next_report_;
  std::optional<check_scope> scope_;
};

}  // namespace hostlink::detail
