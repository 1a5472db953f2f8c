#pragma once

#include <list>

#include "plan/segment.hpp"
#include "staging/lane.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// Segments that all go from one device to one other, through the host.
struct relay_request {
  stream_enqueuer& device;  ///< It has the caller's stream.
  /// Takes those for other streams.
  std::list<stream_enqueuer>& other_enqueuers;
  std::size_t bytes = 0;
  const segment_list& segments;
};

/// Enqueues every step in `through`'s ring: the source's device fills a slot, and the destination's
/// drains it. No worker takes part, and events order the two. If it throws, both have left the
/// ring.
void enqueue_relay(const relay_request& request, lane& through);

}  // namespace hostlink::detail
