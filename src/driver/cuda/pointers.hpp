// What the driver says of an address.
#pragma once

#include "driver/cuda/library.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// Needs no context.
pointer_info inspect_pointer(const cuda_library& cuda, const void* pointer);

/// Corrects `pinned` for a device that has its own addresses for registered memory, whose context
/// must be current. Such an address counts as device memory, since the host cannot use it.
pointer_info of_remapped(const cuda_library& cuda, const void* pointer, pointer_info pinned);

}  // namespace hostlink::detail
