#include "staging/pacer.hpp"

#include "base/settings.hpp"
#include "staging/file_workers.hpp"

namespace hostlink::detail {
namespace {

std::size_t workers_for(const slot_plan& plan) {
  const std::size_t pieces = plan.pieces_before(plan.steps());
  return pieces > tuning::unshared_file_pieces ? pieces : 0;
}

}  // namespace

// While this thread is in a piece it enqueues nothing, so it helps only where workers are scarce.
pacer::pacer(bound_stream stream, lane& through, const job& staged,
             const std::function<void(std::size_t)>& watch)
    : stream_(stream),
      lane_(through),
      job_(staged),
      watch_(watch),
      workers_wanted_(workers_for(staged.terms().plan)),
      helping_(workers_wanted_ == 0 || settings::get().threads() < tuning::regular_workers) {}

bool pacer::keep_moving() {
  const bool open = lane_.poll(work_kind::file);
  const std::size_t claimed = lane_.claimed_bytes(job_);
  if (!open || claimed != claimed_) moved_at_ = clock::now();
  claimed_ = claimed;
  if (open) file_workers::get().wake(lane_, workers_wanted_);
  watch_(claimed);
  helping_ = helping_ || (open && clock::now() - moved_at_ > tuning::file_patience);
  const auto piece = open && helping_ ? lane_.claim(work_kind::file) : std::nullopt;
  if (piece) lane_.run(*piece);
  return piece.has_value();
}

void pacer::wait_for_steps(std::size_t steps) {
  for (backoff pace; !lane_.reached(job_, steps);) {
    job_.rethrow_failure();
    if (keep_moving()) {
      pace.reset();
      continue;
    }
    if (!pace.spinning()) driver::get().stream_done(stream_);  // Throws if the context is dead.
    pace.pause();
  }
  job_.rethrow_failure();
}

}  // namespace hostlink::detail
