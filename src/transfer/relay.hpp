#pragma once

#include <list>

#include "plan/plan.hpp"
#include "staging/lane.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// Enqueues every step of a relayed leg in `through`'s ring: the source's device fills a slot, and
/// the destination's drains it. No worker takes part, and events order the two. The first of
/// `streams` is the caller's, and those of other devices are added. If it throws, both devices have
/// left the ring.
void enqueue_relay(const leg& relayed, lane& through, std::list<stream_enqueuer>& streams);

}  // namespace hostlink::detail
