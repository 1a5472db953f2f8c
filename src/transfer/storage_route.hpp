#pragma once

#include "driver/driver.hpp"
#include "plan/segment.hpp"
#include "transfer/progress_meter.hpp"

namespace hostlink::detail {

/// Of uploads from files, reads those that GPUDirect Storage should serve, after the work now in
/// `stream`, and takes them off the list. Blocks.
void read_from_storage(segment_list& segments, bound_stream stream, progress_meter& meter);

}  // namespace hostlink::detail
