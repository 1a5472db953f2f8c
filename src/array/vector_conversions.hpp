#pragma once

#include <cstddef>

#include "array/conversion.hpp"
#include "array/copy_loops.hpp"

namespace hostlink::detail {

/// The conversions that must keep up with memory, for the best instruction set that the CPU has:
/// between float32 and the other floats, and of byte order alone. False for any other.
bool convert_with_vectors(const conversion& how, std::byte* dst, const std::byte* src,
                          std::size_t count, store kind);

}  // namespace hostlink::detail
