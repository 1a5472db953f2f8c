#pragma once

#include <atomic>
#include <cstddef>

#include "driver/driver.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// Reads segments by GPUDirect Storage, after the work now in `stream`, and adds their bytes to
/// `done`. Blocks. If `natively`, it returns those that would take cuFile's compatibility mode.
segment_list read_from_storage(const segment_list& segments, bound_stream stream, bool natively,
                               std::atomic<std::size_t>& done);

}  // namespace hostlink::detail
