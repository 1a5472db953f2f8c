// Applies the choices of route.hpp to a segment, in the stream that a stream_enqueuer has.
#pragma once

#include "plan/segment.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// Settles the order of a layout's units, and which side converts them. Throws if no route serves.
void plan(segment& each, const stream_enqueuer& device);

route route_of(const segment& each, const stream_enqueuer& device, bool alone_and_blocking);

}  // namespace hostlink::detail
