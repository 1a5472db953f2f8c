#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "staging/protocol.hpp"
#include "staging/staged_work.hpp"

namespace hostlink::detail {

/// The host's side of one staged transfer. Only its lane changes it.
class job {
 public:
  job(const protocol& terms, std::shared_ptr<const host_work> work)
      : terms_(terms), work_(std::move(work)) {}

  [[nodiscard]] const protocol& terms() const { return terms_; }

  /// Whether the workers have left the caller's memory for good.
  [[nodiscard]] bool finished() const { return finished_.load(std::memory_order_acquire); }
  void rethrow_failure() const {
    if (failed_.load()) std::rethrow_exception(failure_);
  }

 private:
  friend class lane;

  protocol terms_;
  std::shared_ptr<const host_work> work_;
  // The lane's counters and piece count when this job begins.
  std::uint32_t device_base_ = 0;
  std::uint32_t host_base_ = 0;
  std::uint64_t first_piece_ = 0;

  std::exception_ptr failure_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> finished_{false};
};

}  // namespace hostlink::detail
