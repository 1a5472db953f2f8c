#include "transfer/lane_pass.hpp"

#include <hostlink/error.hpp>

#include <utility>

#include "base/invariant.hpp"
#include "staging/workers.hpp"

namespace hostlink::detail {
namespace {

protocol terms_for(const staged_work& work, const lane_set::lease& lease, bound_stream stream) {
  const std::size_t piece = work.host->max_piece_bytes();
  return {.way = work.way,
          .plan = work.way == direction::host_to_host ? plan_without_slots(work.bytes, piece)
                                                      : lease.get().plan_next(work.bytes, piece),
          .gated = work.way == direction::download || lease.get().busy() ||
                   lease.predecessor() != nullptr ||
                   !(work.reads_ahead() ? lease.is_vacant() : driver::get().idle(stream)),
          .kind = work.kind};
}

}  // namespace

lane_pass::lane_pass(std::unique_ptr<lane_set::lease> lease, monitor& watch,
                     const staged_work& work, stream_enqueuer& stream, bool bounded,
                     std::atomic<std::size_t>& claimed)
    : lease_(std::move(lease)),
      lane_(lease_->get()),
      monitor_(watch),
      work_(work),
      stream_(stream),
      bounded_(bounded),
      job_(std::make_shared<job>(terms_for(work, *lease_, stream.stream()), work.host)),
      state_(std::make_shared<transfer_state>(stream.stream().device, lane_, job_)),
      pacer_(stream.stream(), lane_, *job_, work.reading_callers, claimed) {
  HOSTLINK_ASSERT((work.device == nullptr) == (work.way == direction::host_to_host));
  // The workers come first: enqueueing may block until they have made progress.
  lane_.submit(job_);
  if (work.kind == work_kind::memory) workers::get().notice_job(job_->terms());
}

bool lane_pass::enqueue(clock::time_point deadline) {
  try {
    if (!enqueue_steps(deadline)) return false;
    // Nothing but this thread wakes the file workers, so it never leaves their job behind.
    HOSTLINK_ASSERT(work_.kind != work_kind::file || job_->finished());
    commit();
    return true;
  } catch (const interrupted&) {
    abandon(std::current_exception(), false);
    throw;
  } catch (...) {
    abandon(std::current_exception(), true);
    throw;
  }
}

// After a deadline a step begins again, and its counter is written twice with one value.
bool lane_pass::enqueue_steps(clock::time_point deadline) {
  const slot_plan& plan = job_->terms().plan;
  const bound_stream stream = stream_.stream();
  const bool on_file = work_.kind == work_kind::file;
  for (;; ++step_) {
    const bool far_ahead = bounded_ && !on_file && step_ > tuning::steps_ahead;
    if (far_ahead && !pacer_.wait_for_steps(step_ - tuning::steps_ahead, deadline)) return false;
    const auto [write, wait] = job_->terms().before(step_);
    driver::get().write_then_wait(stream, lane_.device_counter_at(*job_, write),
                                  on_file ? std::nullopt : lane_.host_counter_at(*job_, wait));
    if (on_file && wait && !pacer_.wait_for_steps(*wait, deadline)) return false;
    if (step_ == plan.steps()) return true;
    if (!work_.device) continue;
    const std::size_t offset = step_ * plan.slot_bytes;
    work_.device->enqueue(stream_, offset,
                          lane_.ring().subspan(plan.ring_offset(offset), plan.step_bytes(step_)),
                          lane_.ring_end(stream.device));
  }
}

void lane_pass::commit() {
  state_->record(stream_.stream());
  lease_->commit(state_);
  lease_.reset();
  monitor_.notice();
}

/// Releases what was enqueued of the job, and returns once no worker is in it. The lane's next user
/// must follow the stream, which is either waited for here or leaves an event.
void lane_pass::abandon(const std::exception_ptr& cause, bool may_wait) {
  const bool begun = lane_.fail(*job_, cause);
  workers::get().notice_job(job_->terms());
  if (begun) workers::finish_failed(lane_, *job_);
  try {
    may_wait ? driver::get().sync_stream(stream_.stream()) : commit();
  } catch (const error& failure) {
    // Only a dead context takes other streams' jobs with it.
    failure.sticky() ? lane_.abort(std::current_exception()) : lane_.retire();
  }
  if (may_wait) workers::finish_failed(lane_, *job_);
  lease_.reset();
}

}  // namespace hostlink::detail
