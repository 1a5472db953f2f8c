#pragma once

#include <hostlink/hints.hpp>

#include "memory/classify.hpp"

namespace hostlink::detail {

/// Classifies the memory of a hint, which is not empty. Throws for memory that cannot move.
endpoint classify_hinted(memory_range memory);

/// Whether `device` takes hints on memory of that kind.
bool takes_hints(int device, memory_kind kind);

}  // namespace hostlink::detail
