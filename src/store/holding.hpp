// Putting arrays in the store.
#pragma once

#include <hostlink/stash.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "store/held_memory.hpp"

namespace hostlink::detail {

/// A part of a block of host memory that new values may overwrite.
struct held_room {
  std::shared_ptr<const held_memory> memory{};
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// Measures what packing makes of the arrays, takes just that much memory, and fills it. Returns
/// their stored values, which lie in that one block, and blocks until it has them. The memory comes
/// from `reserve` if that has enough.
std::vector<array_ref> hold_arrays(std::span<const array_ref> arrays, const stash_options& options,
                                   page_reserve* reserve = nullptr);

/// As `hold_arrays`, but an array goes into its room if it has one and fits. In new memory, a
/// packed array gets room to grow.
std::vector<array_ref> hold_for_updates(std::span<const array_ref> arrays,
                                        const stash_options& options,
                                        std::span<const held_room> rooms = {});

}  // namespace hostlink::detail
