#pragma once

#include <atomic>
#include <memory>

#include "base/waiting.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "memory/in_flight.hpp"
#include "staging/job.hpp"
#include "staging/lane.hpp"

namespace hostlink::detail {

/// What a `transfer` points to: an event after the copy's last operation and, if the copy is
/// staged, its job. Thread-safe once it has been recorded.
class transfer_state final : public completion {
 public:
  /// A copy that the driver does alone. If `captured`, it became part of a graph.
  transfer_state(int device, bool captured) : event_(device), captured_(captured) {}
  transfer_state(int device, lane& through, std::shared_ptr<job> staged)
      : event_(device), lane_(&through), job_(std::move(staged)) {}

  /// Marks the end of the copy in its stream.
  void record(bound_stream stream);

  bool done();
  /// Returns false at the deadline.
  bool wait_until(clock::time_point deadline = no_deadline);
  [[nodiscard]] int device() const { return event_.device(); }

  bool ended() noexcept override;
  void wait_until_ended() noexcept override;
  void wait_on(bound_stream other) override;

 private:
  void require_waitable() const;
  bool wait_for_job(clock::time_point deadline);
  bool device_done();

  pooled_event event_;
  bool captured_ = false;
  lane* lane_ = nullptr;
  std::shared_ptr<job> job_;
  std::atomic<bool> arrived_{false};
};

/// The end of the work now in `stream`, which is part of a graph if that is `captured`.
std::shared_ptr<transfer_state> mark_end(bound_stream stream, bool captured = false);

}  // namespace hostlink::detail
