#include <hostlink/streamer.hpp>

#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "row_cache/row_caching.hpp"
#include "streamer/fixed_schedule.hpp"
#include "streamer/streaming.hpp"

namespace hostlink {

streamed_array::streamed_array(const row_cache& from, std::size_t at)
    : streamed_array(detail::row_caching::of(from).source(at).stored()) {
  cached.emplace(from, at);
}

streamer::streamer(std::vector<array_group> groups, const streamer_options& options) {
  const detail::profiler_range range("hostlink streamer");
  state_ = detail::streaming::make(std::move(groups), options);
}

detail::streaming& streamer::state() const {
  if (!state_) detail::refuse("The streamer was moved from.");
  return *state_;
}

group_lease streamer::acquire(std::size_t group, stream_ref stream) const {
  const detail::profiler_range range("hostlink acquire");
  return state().acquire(group, stream);
}

group_lease streamer::lend(std::size_t bytes, stream_ref stream) const {
  return state().lend(bytes, stream);
}

const residency& streamer::layout() const { return state().layout(); }

streamer_report streamer::report() const { return state().report(); }

captured_step::captured_step(const streamer& source)
    : state_(std::make_shared<detail::fixed_schedule>(source.state().shared_from_this())) {}

detail::fixed_schedule& captured_step::state() const {
  if (!state_) detail::refuse("The captured step was moved from.");
  return *state_;
}

group_lease captured_step::acquire(std::size_t group, stream_ref stream) const {
  return state().acquire(group, stream);
}

group_lease captured_step::lend(std::size_t bytes, stream_ref stream) const {
  return state().lend(bytes, stream);
}

group_lease captured_step::lease_for_launch(stream_ref stream) const {
  const detail::profiler_range range("hostlink lease_for_launch");
  return state().lease_for_launch(stream);
}

bool captured_step::is_current() const { return state().is_current(); }

}  // namespace hostlink
