#pragma once

#include <algorithm>
#include <cstddef>

#include "base/bytes.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {

/// How a transfer's bytes pass through a ring. A step is one slot's worth, which the device copies
/// at once; a piece is one worker's share of a step.
struct slot_plan {
  std::size_t bytes = 0;
  std::size_t slot_bytes = 0;  ///< A multiple of `piece_bytes`.
  std::size_t slots = 0;
  std::size_t piece_bytes = 0;
  std::size_t first_slot = 0;

  [[nodiscard]] std::size_t steps() const { return ceil_div(bytes, slot_bytes); }
  [[nodiscard]] std::size_t step_bytes(std::size_t step) const {
    return std::min(slot_bytes, bytes - (step * slot_bytes));
  }
  /// The pieces in the first `steps` steps.
  [[nodiscard]] std::size_t pieces_before(std::size_t steps) const {
    return ceil_div(std::min(bytes, steps * slot_bytes), piece_bytes);
  }
  /// Where in the ring the byte at `offset` passes.
  [[nodiscard]] std::size_t ring_offset(std::size_t offset) const {
    return ((first_slot * slot_bytes) + offset) % (slot_bytes * slots);
  }
};

/// Slots scaled to a copy of `bytes`, which is not 0, within a ring. They begin after `used_to`,
/// where the previous copy ended, since what lies there has had the longest to leave the cores'
/// caches.
slot_plan plan_slots(std::size_t bytes, std::size_t ring_bytes, std::size_t used_to,
                     std::size_t max_piece_bytes = tuning::max_piece_bytes);

/// One step that covers everything, for work that needs no ring.
slot_plan plan_without_slots(std::size_t bytes,
                             std::size_t max_piece_bytes = tuning::max_piece_bytes);

}  // namespace hostlink::detail
