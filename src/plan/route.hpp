// Pure functions that choose how bytes travel. The thresholds are in base/tuning.hpp.
#pragma once

#include "plan/context.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// Settles the order of a strided segment's units, and which side converts them. Throws if no route
/// serves it.
void arrange(segment& each, const plan_context& context);

/// The one place where a route is decided. A strided segment must have been arranged.
route route_of(const segment& each, const plan_context& context);

/// Whether a conversion is the host's to do. It goes where it puts fewer bytes on the link.
bool converts_on_host(endpoint dst, endpoint src, const conversion& how,
                      const method_policy& policy);

}  // namespace hostlink::detail
