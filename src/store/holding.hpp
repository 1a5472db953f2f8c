// Putting arrays in the store.
#pragma once

#include <hostlink/stash.hpp>

#include <span>
#include <vector>

namespace hostlink::detail {

/// Measures what packing makes of the arrays, takes just that much memory, and fills it. Returns
/// their stored values, which lie in that one block. Blocks until it has them.
std::vector<array_ref> hold_arrays(std::span<const array_ref> arrays, const stash_options& options);

}  // namespace hostlink::detail
