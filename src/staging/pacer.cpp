#include "staging/pacer.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "staging/file_workers.hpp"
#include "staging/workers.hpp"

namespace hostlink::detail {
namespace {

std::size_t workers_for(const slot_plan& plan, std::size_t reading_callers) {
  const std::size_t pieces = plan.pieces_before(plan.steps());
  const auto threads = static_cast<std::size_t>(settings::get().threads());
  const std::size_t others = threads - std::min(threads, reading_callers);
  return pieces > tuning::unshared_file_pieces ? std::min(pieces, others) : 0;
}

}  // namespace

// While this thread is in a piece it enqueues nothing, so it helps only where workers are scarce.
pacer::pacer(bound_stream stream, lane& through, const job& staged, std::size_t reading_callers,
             std::atomic<std::size_t>& claimed)
    : stream_(stream),
      lane_(through),
      job_(staged),
      claimed_(claimed),
      workers_wanted_(workers_for(staged.terms().plan, reading_callers)),
      helping_(workers_wanted_ == 0 || reading_callers > 0 ||
               settings::get().threads() < tuning::regular_workers) {}

bool pacer::keep_file_moving() {
  const bool open = lane_.poll(work_kind::file);
  const std::size_t claimed = lane_.claimed_bytes(job_);
  if (!open || claimed != claimed_.load()) moved_at_ = clock::now();
  claimed_.store(claimed, std::memory_order_relaxed);
  if (open) file_workers::get().wake(lane_, workers_wanted_);
  helping_ = helping_ || (open && clock::now() - moved_at_ > tuning::file_patience);
  const auto piece = open && helping_ ? lane_.claim(work_kind::file) : std::nullopt;
  if (piece) lane_.run(*piece);
  return piece.has_value();
}

bool pacer::wait_for_steps(std::size_t steps, clock::time_point deadline) {
  const auto poll = [&](const backoff& pace) {
    const bool reached = lane_.reached(job_, steps);
    job_.rethrow_failure();
    if (reached) return poll_result::finished;
    if (job_.terms().kind == work_kind::file ? keep_file_moving() : workers::get().serve(lane_)) {
      return poll_result::advanced;
    }
    if (!pace.spinning()) driver::get().stream_done(stream_);  // Throws if the context is dead.
    return poll_result::stalled;
  };
  return wait_until(poll, deadline);
}

}  // namespace hostlink::detail
