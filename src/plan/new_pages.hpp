// Destinations in memory that has yet to be faulted in.
//
// Workers write neighbouring pieces at once. Left alone, all of them would fault on one huge page,
// and the system would clear a page for each and keep one.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace hostlink::detail {

/// The destinations of `segments` that lie in `untouched`, with neighbours joined.
std::vector<address_range> untouched_among(const segment_list& segments,
                                           std::span<const address_range> untouched);

/// Has the workers of a staged leg take turns to fault in the next huge page, while the copy runs.
/// Destinations that they write out of order are left in the leg's `untouched`.
void fault_in_as_it_goes(leg& staged, std::span<const address_range> untouched);

}  // namespace hostlink::detail
