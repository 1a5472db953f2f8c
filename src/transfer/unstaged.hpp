#pragma once

#include "transfer/mover.hpp"
#include "transfer/segment.hpp"

namespace hostlink::detail {

/// Makes a blocking copy of one segment with no event and no lane, which is quickest for a small
/// one. False, with nothing written, if it needs either.
bool run_unstaged(const segment& only, const mover& device, bool stream_is_idle);

}  // namespace hostlink::detail
