#pragma once

#include <cstddef>

#include "array/conversion.hpp"
#include "array/copy_loops.hpp"

namespace hostlink::detail {

/// Converts `count` neighbouring elements, at any alignment, and throws if one does not fit. It
/// needs the default floating-point environment.
void convert_run(const conversion& how, std::byte* dst, const std::byte* src, std::size_t count,
                 store kind);

}  // namespace hostlink::detail
