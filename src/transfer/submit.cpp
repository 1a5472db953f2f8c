#include "transfer/submit.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <list>

#include "base/invariant.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "driver/shareable_stream.hpp"
#include "memory/host_pages.hpp"
#include "plan/route.hpp"
#include "transfer/device_sums.hpp"
#include "transfer/inline_leg.hpp"
#include "transfer/page_faulters.hpp"
#include "transfer/progress_meter.hpp"
#include "transfer/stager.hpp"
#include "transfer/storage_leg.hpp"
#include "transfer/store_trials.hpp"
#include "transfer/through_host.hpp"

namespace hostlink::detail {
namespace {

/// Whether enqueueing behind a busy stream could fill the driver's queue.
bool may_fill_queue(const leg& each, const plan_context& context) {
  if (!each.segments) return false;
  const auto strided = [](const segment& one) { return one.layout != nullptr; };
  return each.segments->size() > tuning::segments_ahead ||
         each.bytes > tuning::steps_ahead * tuning::lane_bytes / tuning::min_slots ||
         (!context.policy.kernels && std::ranges::any_of(*each.segments, strided));
}

/// One run of a plan.
class submission {
 public:
  submission(const transfer_plan& plan, bound_stream stream, const submit_options& options)
      : plan_(plan),
        stream_(stream),
        waits_(options.who == caller::waits),
        tables_(plan.held.tables),
        meter_(options.progress, plan.file_bytes()) {
    streams_.emplace_back(stream, plan.context.policy, plan.context.captured, tables_);
  }

  transfer run() {
    bool arrived = false;
    try {
      enqueue_legs();
      // A table that could not be pinned cannot defer its release.
      arrived =
          waits_ || plan_.may_overflow || !std::ranges::all_of(tables_, &kernel_table::pinned);
      if (arrived) wait_and_check();
    } catch (const interrupted&) {
      leave_running();
      throw;
    } catch (...) {
      wait_out();
      throw;
    }
    meter_.finish();
    if (arrived || ends_.empty()) return {};
    if (!plan_.context.captured) enter_in_ledger(ends_.back());
    return transfer(ends_.back());
  }

 private:
  void enqueue_legs() {
    const auto fills_queue = [&](const leg& each) { return may_fill_queue(each, plan_.context); };
    if (waits_ && check_scope::active() && std::ranges::any_of(plan_.legs, fills_queue)) {
      wait_for_stream(stream_);
    }
    call_scope::note_begun();
    const device_sums sums(plan_.held, stream_);
    for (const leg& each : plan_.legs) enqueue(each);
    if (!sums.empty()) {
      wait_and_check();  // A read that failed must not pass for damage.
      sums.finish(tables_);
    }
    plan_.held.check_reads();
    if (unmarked_) ends_.push_back(mark_end(stream_, plan_.context.captured));
  }

  void enqueue(const leg& next) {  // NOLINT(misc-no-recursion): a leg falls back at most once.
    for (const address_range each : next.untouched) fault_in_parallel(each);
    segment_list left;
    if (next.path == route::direct) {
      enqueue_direct(*next.segments, next.work.device.get());
    } else if (next.path == route::staged) {
      stage(next);
    } else if (next.path == route::relayed) {
      if (!note_end(stager::get().relay(next, streams_))) left = *next.segments;
    } else if (next.path == route::through_host) {
      for (const segment& each : *next.segments) convert_through_host(each, streams_.front());
    } else if (next.path == route::storage) {
      left = read_from_storage(*next.segments, stream_, plan_.context.storage != storage_mode::on,
                               meter_.begin_leg(next.bytes, next.bytes));
    } else if (!copy_inline(next.segments->front(), next.path, stream_, plan_.context.known_idle)) {
      left = *next.segments;
    }
    if (left.empty()) return;
    plan_context without = plan_.context;
    without.may_block = without.alone = without.relays = false;
    without.storage = storage_mode::off;
    for (const leg& each : legs_for(std::move(left), without)) enqueue(each);
  }

  void enqueue_direct(const segment_list& segments, const device_work* work) {
    stream_enqueuer& stream = streams_.front();
    for (const segment& each : segments) {
      if (work != nullptr) {
        const bool upload = each.from.on_host();
        std::byte* pinned = upload ? const_cast<std::byte*>(each.src) : each.dst;
        work->enqueue(stream, each.offset, {pinned, each.bytes}, upload ? each.from : each.to);
      } else if (each.layout) {
        stream.add(each.part(0, each.bytes), each.to, each.from);
      } else {
        stream.add({each.dst, each.src, each.bytes}, each.to, each.from);
      }
    }
    stream.flush();
    unmarked_ = true;
  }

  void stage(const leg& next) {
    if (waits_ && next.pages) faulters_.emplace_back(next.pages);
    auto& claimed = meter_.begin_leg(next.has_file() ? next.bytes : 0, next.work.bytes);
    note_end(stager::get().stage(next.work, streams_.front(), waits_, claimed));
    claimed = next.work.bytes;
  }

  bool note_end(std::shared_ptr<transfer_state> end) {
    if (!end) return false;
    ends_.push_back(std::move(end));
    unmarked_ = false;
    return true;
  }

  void wait_and_check() {
    for (const auto& each : ends_) each->wait_until();
    for (stream_enqueuer& each : streams_) each.check_fit();
  }

  void enter_in_ledger(std::shared_ptr<transfer_state> end) {
    std::vector touched = plan_.held.touched;
    std::vector owners = plan_.held.owners;
    for (const auto& each : tables_) {
      each->pinned() ? touched.push_back(each->addresses()) : owners.push_back(each);
    }
    track(std::move(end), stream_, std::move(touched), std::move(owners));
  }

  void rejoin() {
    for (const leg& each : plan_.legs) {
      if (each.work.device) process::clean_up([&] { each.work.device->rejoin(stream_); });
    }
  }

  void leave_running() {
    rejoin();
    try {
      enter_in_ledger(mark_end(stream_));
    } catch (const error&) {
      wait_out();
    }
  }

  /// The caller gets no handle, so what was enqueued must end before it hears of an error.
  void wait_out() {
    rejoin();
    if (!plan_.context.captured) process::clean_up([&] { driver::get().sync_stream(stream_); });
    for (const auto& each : ends_) each->wait_until_ended();
  }

  const transfer_plan& plan_;
  bound_stream stream_;
  bool waits_;
  table_list tables_;
  progress_meter meter_;
  std::list<page_faulters> faulters_;  // They end before the caller may free its memory.
  /// The caller's stream first, and then any that relays use.
  std::list<stream_enqueuer> streams_;
  /// In the stream's order, so the last one's end is the end of all.
  std::vector<std::shared_ptr<transfer_state>> ends_;
  bool unmarked_ = false;  // Whether direct work follows the last of those.
};

}  // namespace

transfer submit(const transfer_plan& plan, bound_stream stream, const submit_options& options) {
  const bool waits = options.who == caller::waits;
  if (waits && plan.context.captured) {
    throw error(errc::capturing,
                "This call waits for its stream, which is capturing a graph. Use copy_async with "
                "pinned or device memory.");
  }
  HOSTLINK_ASSERT(plan.context.device == stream.device &&
                  (waits || !(plan.context.may_block || plan.context.alone)));
  driver& gpu = driver::get();
  const std::vector<int>& followed = plan.context.followed_devices;
  for (const int device : followed) gpu.wait_stream(stream, {device, stream.handle});
  // Only a thread that has checks hands a lane over to another.
  const auto paced = [&](const leg& each) {
    return each.path == route::staged ? waits || each.has_file() : each.path == route::storage;
  };
  const bool shared =
      (check_scope::active() || options.progress) && std::ranges::any_of(plan.legs, paced);
  transfer result = shared ? submission(plan, shareable_stream(stream).get(), options).run()
                           : submission(plan, stream, options).run();
  for (const int device : followed) {
    if (!waits) gpu.wait_stream({device, stream.handle}, stream);
  }
  return result;
}

transfer start(batch work, stream_ref stream, const submit_options& options) {
  if (work.segments.empty()) return {};
  const bound_stream order = stream_for(work.segments, stream);
  const plan_context context = survey(work.sample(), order, options.who);
  return submit(plan_transfer(std::move(work), context), order, options);
}

transfer start_async(batch work, stream_ref stream) {
  if (work.segments.empty()) return {};
  const bound_stream order = stream_for(work.segments, stream);
  const plan_context context = survey(work.sample(), order, caller::goes_on);
  const transfer_plan plan = plan_transfer(std::move(work), context);
  if (plan.held.files.empty() && !plan.may_overflow) return submit(plan, order);
  refuse(text("{} can fail, so it has no asynchronous form. Use the blocking call.",
              plan.held.files.empty() && plan.may_overflow
                  ? text("Converting {} to {}", to_string(plan.may_overflow->from),
                         to_string(plan.may_overflow->to))
                  : "Reading a file"));
}

void run(batch work, stream_ref stream, const progress_function& progress) {
  const bool plain = work.segments.size() == 1 && !work.segments[0].layout &&
                     work.held.files.empty() && work.held.owners.empty();
  if (plain) {
    run(work.segments[0], stream);
  } else {
    start(std::move(work), stream, {caller::waits, progress});
  }
}

void run(const segment& only, stream_ref stream) {
  const bound_stream order = stream_for({&only, 1}, stream);
  plan_context context = survey({&only, 1}, order, caller::waits);
  const route path = route_of(only, context);
  const bool needs_no_plan = is_inline(path) && context.followed_devices.empty();
  if (needs_no_plan) call_scope::note_begun();
  if (needs_no_plan && copy_inline(only, path, order, context.known_idle)) return;
  const bool is_trial =
      path == route::staged && only.way() == direction::upload && context.may_demote(only.bytes);
  if (is_trial) context.demoted_sizes = store_trials::get().for_trial(only.bytes);
  const clock::time_point begun = clock::now();
  submit(plan_transfer(make_batch(only), context), order, {caller::waits});
  if (is_trial) store_trials::get().record(only.bytes, context.demoted_sizes, clock::now() - begun);
}

}  // namespace hostlink::detail
