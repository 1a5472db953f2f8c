#pragma once

#include <atomic>
#include <cstddef>

#include "staging/staged_work.hpp"

namespace hostlink::detail {

/// Does both sides of staged work on the calling thread, and keeps `done` at its finished bytes.
/// With no pinned memory there are no counters, so this waits for the stream.
void copy_without_lane(const staged_work& work, stream_enqueuer& stream,
                       std::atomic<std::size_t>& done);

}  // namespace hostlink::detail
