// Applies the choices of route.hpp to a segment, in the stream that a mover has.
#pragma once

#include "transfer/mover.hpp"
#include "transfer/segment.hpp"

namespace hostlink::detail {

/// Settles the order of a layout's units, and which side converts them. Throws if no route serves.
void plan(segment& each, const mover& device);

route route_of(const segment& each, const mover& device, bool alone_and_blocking);

}  // namespace hostlink::detail
