// Device memory whose last use no event marks, so that only an idle device proves it free.
// Thread-safe.
#pragma once

#include "memory/in_flight.hpp"

namespace hostlink::detail {

void hold_untracked(int device, memory_owner owner);
/// Waits for each device that has such memory, and lets go of it.
void release_untracked();

}  // namespace hostlink::detail
