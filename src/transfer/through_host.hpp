#pragma once

#include "plan/segment.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// Converts between two ends on devices where no kernel may: the calling thread waits for the
/// stream, and then downloads, converts and uploads a part at a time.
void convert_through_host(const segment& each, stream_enqueuer& stream);

}  // namespace hostlink::detail
