#pragma once

#include "driver/driver.hpp"
#include "plan/context.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// Makes a blocking copy by one of the inline routes, which need no event and no lane. False, with
/// nothing written, if the driver refuses a range that is partly pinned.
bool copy_inline(const segment& only, route path, bound_stream stream, bool known_idle);

}  // namespace hostlink::detail
