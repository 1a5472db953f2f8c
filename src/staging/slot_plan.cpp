#include "staging/slot_plan.hpp"

#include <bit>
#include <cmath>

namespace hostlink::detail {
namespace {

/// A larger limit than usual makes every piece larger in proportion.
std::size_t piece_for(std::size_t slot_bytes, std::size_t max_piece_bytes) {
  const std::size_t usual = std::clamp(std::bit_floor(slot_bytes / tuning::pieces_per_slot),
                                       tuning::min_piece_bytes, tuning::max_piece_bytes);
  return usual * max_piece_bytes / tuning::max_piece_bytes;
}

}  // namespace

slot_plan plan_slots(std::size_t bytes, std::size_t ring_bytes, std::size_t used_to,
                     std::size_t max_piece_bytes) {
  const auto balanced = static_cast<std::size_t>(
      std::sqrt(static_cast<double>(bytes) * static_cast<double>(tuning::slot_overhead_bytes)));
  const std::size_t wanted =
      std::min(std::max(balanced, tuning::min_slot_bytes), ring_bytes / tuning::min_slots);
  const std::size_t piece = std::min(piece_for(wanted, max_piece_bytes), std::bit_floor(wanted));
  const std::size_t slot = wanted / piece * piece;
  const std::size_t slots = std::min(tuning::max_slots, ring_bytes / slot);
  return {bytes, slot, slots, piece, ceil_div(used_to, slot) % slots};
}

slot_plan plan_without_slots(std::size_t bytes, std::size_t max_piece_bytes) {
  const std::size_t piece = piece_for(bytes, max_piece_bytes);
  return {bytes, round_up(bytes, piece), 1, piece};
}

}  // namespace hostlink::detail
