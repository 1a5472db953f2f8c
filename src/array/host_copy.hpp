#pragma once

#include "array/copy_loops.hpp"
#include "array/strided.hpp"

namespace hostlink::detail {

/// Copies `part` on the calling thread, and throws if an integer does not fit.
void copy_on_host(const strided_part& part, store kind = store::cached);

/// Whether neighbouring runs lie in different cache lines at an end, and neighbouring rows in one.
bool transposes(const strided_layout& layout);

}  // namespace hostlink::detail
