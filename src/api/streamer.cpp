#include <hostlink/streamer.hpp>

#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "streamer/streaming.hpp"

namespace hostlink {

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

const residency& streamer::layout() const { return state().layout(); }

streamer_report streamer::report() const { return state().report(); }

}  // namespace hostlink
