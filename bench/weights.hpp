// Test data on the device, made by a formula so that it can be checked with no second copy.
#pragma once

#include <hostlink/array_ref.hpp>

#include <cstdint>

namespace bench {

/// Normal values, as trained weights have, in a contiguous array of bfloat16 or float32. It blocks.
void fill_weights(const hostlink::array_ref& array, std::uint64_t seed);
/// Throws unless the array is as `fill_weights` left it, and then clears it. It blocks.
void check_and_spoil_weights(const hostlink::array_ref& array, std::uint64_t seed);

}  // namespace bench
