#pragma once

#include <hostlink/file.hpp>

#include <cstddef>

#include "base/backoff.hpp"

namespace hostlink::detail {

/// Passes a transfer's progress on to a caller's function, no more often than a person can use.
class progress_meter {
 public:
  progress_meter(const progress_function& report, std::size_t total)
      : report_(report), total_(total) {}

  /// `done` counts from the end of the last finished part.
  void note(std::size_t done) {
    // The total is reported once, at the end.
    if (!report_ || clock::now() < next_report_) return;
    report_(std::min(finished_ + done, total_ - 1), total_);
    next_report_ = clock::now() + tuning::progress_period;
  }

  void finish_part(std::size_t bytes) {
    finished_ += bytes;
    if (report_ && finished_ == total_) report_(total_, total_);
  }

 private:
  const progress_function& report_;
  std::size_t total_;
  std::size_t finished_ = 0;
  clock::time_point next_report_;
};

}  // namespace hostlink::detail
