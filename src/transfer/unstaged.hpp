#pragma once

#include "plan/segment.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// Makes a blocking copy of one segment with no event and no lane, which is quickest for a small
/// one. False, with nothing written, if it needs either.
bool run_unstaged(const segment& only, const stream_enqueuer& device, bool stream_is_idle);

}  // namespace hostlink::detail
