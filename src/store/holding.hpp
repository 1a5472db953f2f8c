// Making a stash.
#pragma once

#include <hostlink/stash.hpp>

#include <memory>
#include <span>

#include "store/contents.hpp"

namespace hostlink::detail {

/// Measures what packing makes of the arrays, takes just that much memory, and fills it.
std::shared_ptr<const stash_contents> hold_arrays(std::span<const array_ref> arrays,
                                                  const stash_options& options);

}  // namespace hostlink::detail
