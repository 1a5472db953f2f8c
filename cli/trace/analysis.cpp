#include "trace/analysis.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "model/overlap.hpp"

namespace hostlink::cli {

namespace tuning = detail::tuning;

void process_analysis::note_stream(std::uint32_t stream, bool is_default) {
  tied_streams_[stream] = tied_streams_[stream] || is_default;
  // Numbers only grow, so this forgets the oldest of a program that makes streams without end.
  if (tied_streams_.size() > tuning::trace_window_events) {
    const auto oldest =
        std::ranges::find_if(tied_streams_, [](const auto& each) { return !each.second; });
    if (oldest != tied_streams_.end()) tied_streams_.erase(oldest);
  }
}

void process_analysis::add(const trace_event& event) {
  if (event.what == trace_event::kind::copy) {
    const std::uint64_t least =
        std::ranges::upper_bound(size_classes, event.bytes / event.copies)[-1];
    totals_.copies[{event.way, event.memory, least}].add(event.bytes, event.seconds(),
                                                         event.copies);
  }
  if (event.what != trace_event::kind::call) {
    const interval before = active_.value_or(event);
    active_ = {std::min(before.start, event.start), std::max(before.end, event.end)};
  }
  pending_.push_back(event);
  // The newer half stays, since records that belong beside it may be on their way.
  if (pending_.size() == tuning::trace_window_events) settle(pending_.size() / 2);
}

void process_analysis::settle(std::size_t count) {
  std::ranges::sort(pending_, {},
                    [](const trace_event& each) { return std::pair(each.start, -each.end); });
  const std::span window = std::span(pending_).first(count);
  std::map<std::uint32_t, device_time> devices;
  coverage any_busy;
  for (const trace_event& each : window) {
    using enum trace_event::kind;
    model_load_.add(each);
    if (each.what == kernel) devices[each.device].compute.add(each);
    if (each.crosses_link()) devices[each.device].link.add(each);
    if (each.what == kernel || each.what == copy) any_busy.add(each);
    if (each.what == fault) {
      devices[each.device].faults.add(each);
      totals_.faults.add(each.bytes, 0);
      totals_.faults.saving -= static_cast<double>(each.bytes) / totals_.model.link;
    }
  }
  for (const auto& [index, device] : devices) {
    totals_.compute_seconds += device.compute.seconds();
    totals_.link_seconds += device.link.seconds();
    totals_.overlapped_seconds += device.compute.seconds_within(device.link);
    totals_.faults.seconds += device.faults.seconds();
    totals_.faults.saving += device.faults.seconds();
  }

  copy_calls_.clear();
  for (const trace_event& each : window) {
    if (each.what == trace_event::kind::call) settle_call(each, any_busy);
  }
  for (const trace_event& each : window) {
    if (each.crosses_link()) settle_copy(each, devices[each.device]);
    if (exposed_time* exposed =
            each.what == trace_event::kind::kernel ? exposed_in(each.track) : nullptr) {
      exposed->compute += each.seconds() - devices[each.device].link.seconds_within(each);
    }
  }
  std::erase_if(thread_busy_until_, [&](const auto& each) {
    return window.empty() || each.second < window.back().start;
  });
  pending_.erase(pending_.begin(), pending_.begin() + static_cast<std::ptrdiff_t>(count));
}

void process_analysis::settle_call(const trace_event& call, const coverage& busy) {
  if (call.call == call_kind::copy) copy_calls_[call.correlation] = call.seconds();
  std::int64_t& busy_until = thread_busy_until_[call.track];
  if (call.end <= busy_until) return;  // The driver's part of a call of the runtime.
  busy_until = call.end;
  const auto in_call = [&](const auto& thread) { return thread.second > call.start; };
  threads_at_once_ =
      std::max<std::uint64_t>(threads_at_once_, std::ranges::count_if(thread_busy_until_, in_call));
  totals_.calls.at(static_cast<std::size_t>(call.call)).add(0, call.seconds());
  if (call.call == call_kind::copy || call.call == call_kind::wait) return;

  const bool pinned = call.call == call_kind::pin || call.call == call_kind::unpin;
  returned& given_back = pinned ? unpinned_ : freed_;
  // While the GPU has work, the program loses nothing.
  const double lost = call.seconds() - busy.seconds_within(call);
  if (call.call == call_kind::unpin || call.call == call_kind::free) {
    ++given_back.count;
    // The first is often what creates the context.
    if (active_ && call.start > active_->start) given_back.seconds += lost;
  } else if (given_back.count > 0) {
    const double release = given_back.seconds / static_cast<double>(given_back.count--);
    given_back.seconds -= release;
    waste& again = pinned ? totals_.pinning : totals_.allocating;
    again.add(0, lost + release);
    again.saving = again.seconds;
  }
}

void process_analysis::settle_copy(const trace_event& copy, const device_time& device) {
  const auto bytes = static_cast<double>(copy.bytes);
  const double on_link = bytes / totals_.model.link;
  // A batch is one call for many copies.
  const auto call = copy_calls_.extract(copy.correlation);
  if (copy.bytes < tuning::tiny_copy_bytes) {
    // A longer call was waiting for earlier work.
    const double spent =
        std::max(copy.seconds(), std::min(call ? call.mapped() : 0, tuning::tiny_call_seconds));
    const double exposed =
        spent - std::min(spent, device.compute.seconds_within(
                                    {copy.end - std::llround(spent * 1e9), copy.end}));
    totals_.tiny.add(copy.bytes, spent, copy.copies);
    totals_.tiny.saving += std::max(0.0, exposed - on_link);
    return;
  }
  double exposed = copy.seconds() - device.compute.seconds_within(copy);
  if (copy.memory == copy_memory::pageable) {
    const double staged = (bytes / totals_.model.staged) + tuning::staged_call_seconds;
    totals_.pageable.add(copy.bytes, copy.seconds(), copy.copies);
    totals_.pageable.saving += std::clamp(copy.seconds() - staged, 0.0, std::max(exposed, 0.0));
    exposed = std::min(exposed, staged);
  }
  if (exposed_time* tied = exposed_in(copy.track))
    tied->copies.add(copy.bytes, exposed, copy.copies);
}

process_analysis::exposed_time* process_analysis::exposed_in(std::uint32_t stream) {
  const auto found = tied_streams_.find(stream);
  if (found == tied_streams_.end()) return nullptr;
  return found->second ? &in_default_ : &in_blocking_;
}

void process_analysis::finish() {
  settle(pending_.size());
  model_load_.end_run();
  totals_.threads_at_once += threads_at_once_;
  if (active_) totals_.active_seconds += active_->seconds();

  // Two blocking streams can overlap, so one side or the other must be in the default stream.
  const auto gain = [](const tally& copies, double compute) {
    const model::stage_times times{.upload = copies.seconds, .compute = compute};
    return times.serial() - times.floor();
  };
  const tally& own = in_default_.copies;
  const tally all{own.count + in_blocking_.copies.count, own.bytes + in_blocking_.copies.bytes,
                  own.seconds + in_blocking_.copies.seconds};
  const double by_copies = gain(own, in_default_.compute + in_blocking_.compute);
  const double by_kernels = gain(all, in_default_.compute);
  const tally& held_up = by_copies > by_kernels ? own : all;
  waste& total = totals_.default_stream;
  total.count += held_up.count;
  total.bytes += held_up.bytes;
  total.seconds += held_up.seconds;
  total.saving += std::max(by_copies, by_kernels);
}

}  // namespace hostlink::cli
