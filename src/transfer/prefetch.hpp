#pragma once

#include <hostlink/hints.hpp>

#include <memory>

#include "driver/driver.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// Enqueues a prefetch in `stream`, or in stream 0 of `device` if that is given. Null if there is
/// nothing to do.
std::shared_ptr<transfer_state> start_prefetch(location where, memory_range memory,
                                               stream_ref stream, bool will_wait,
                                               std::optional<int> device = std::nullopt);

}  // namespace hostlink::detail
