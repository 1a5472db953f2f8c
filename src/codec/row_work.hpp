// What the kernels of a row cache are given. One plans a batch of requests, and another brings
// each row, a part at a time.
//
//   slot of a raw row:     its first bytes
//   slot of a packed row:  a `held_tile` for each tile that the row touches | tiles, in any order
//
// A slot may be a little too small for its row. The parts that find no room stay in host memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// Raw rows move in parts of this size, which no tile exceeds.
inline constexpr unsigned row_part_bytes = tile_elements * sizeof(float);
/// The threads of the kernel that plans.
inline constexpr unsigned planning_threads = 512;
/// The threads of a block that prefetches, in which each warp takes a part.
inline constexpr unsigned prefetching_threads = 1024;

/// What one use adds to a row's count, and the most that a count can be.
inline constexpr std::uint32_t use_weight = 1 << 12;
inline constexpr std::uint32_t most_uses = 1U << 31;
/// Whenever a pool has served a quarter as many uses as it has rows, each count loses a 32nd. On
/// recorded routing, half that memory cost 0.01 of the hit rate.
inline constexpr unsigned decay_period_share = 4;
inline constexpr unsigned decay_shift = 5;

inline constexpr unsigned count_levels = 256;
/// What one use adds to its level, which is enough for the decay to take a share of.
inline constexpr std::uint32_t level_weight = 1 << 8;
/// The levels decay faster than the counts, so that they describe the counts of about now.
inline constexpr unsigned level_shift = 2;

/// Rises with the count, by eight for each doubling.
HOSTLINK_ANYWHERE unsigned level_of(std::uint32_t count) {
  unsigned doublings = 0;
  for (; count >= 16; count /= 2) ++doublings;
  return (8 * doublings) + count;
}

/// Where kernels find an array's values. It lies in device memory, so a graph follows a change.
struct row_origin {
  std::byte* values = nullptr;
  /// The offset of each packed block. Null for raw values.
  const std::uint64_t* blocks = nullptr;
};

struct row_tally {
  unsigned long long uses;
  unsigned long long hits;
  unsigned long long prefetches;
  std::uint32_t uses_since_decay;
  /// The recent uses, by the level that each row's count had.
  std::uint32_t uses_by_level[count_levels];  // NOLINT(modernize-avoid-c-arrays): for the kernels.
};

/// The slots that the rows of one size compete for. Its tables begin as zeros.
struct row_pool {
  std::byte* slots = nullptr;
  std::size_t slot_bytes = 0;
  std::uint32_t slot_count = 0;
  std::uint32_t rows = 0;
  row_tally* tally = nullptr;
  // For each row. They are null where rows are never kept.
  std::uint32_t* counts = nullptr;
  std::uint32_t* slot_of = nullptr;  ///< Plus one.
  /// During a plan, how many requests there are from the row's first one on.
  std::uint32_t* wanted = nullptr;
  // For each slot.
  std::uint32_t* row_in = nullptr;  ///< Plus one.
  std::uint32_t* filled = nullptr;  ///< The bytes of the tiles that have asked for room.
};

struct [[gnu::may_alias]] held_tile {
  std::uint32_t offset;  ///< 0 if the slot had no room for it.
  std::uint32_t entry;
};

enum class row_action : std::uint32_t {
  none,
  /// The index is out of range, and the row's bytes become ones, which are NaN in most types.
  poison,
  pass,
  admit,
  hit,
};

/// What is done for one request. The first request for a row serves the later ones too.
struct row_task {
  row_action action;
  std::uint32_t row;
  std::uint32_t slot;
  std::uint32_t next;  ///< Another request for the same row, plus one.
};

struct row_work {
  row_pool pool;
  const row_origin* origin = nullptr;
  std::uint32_t array = 0;
  std::uint32_t first_in_pool = 0;
  std::uint32_t rows = 0;
  number type = number::bfloat16;  ///< Of packed values.
  std::size_t row_bytes = 0;

  /// Without indices, the rows from `first_row` on are wanted.
  const void* indices = nullptr;
  std::uint32_t index_bytes = 0;
  std::uint32_t first_row = 0;
  std::uint32_t requests = 0;
  std::byte* into = nullptr;
  row_task* tasks = nullptr;
  /// In mapped memory. It gets the `stray_report` of an index that is out of range.
  unsigned long long* stray = nullptr;

  /// If it is not 0, nothing is written to `into`. The first so many missing rows take slots,
  /// however little they have been used.
  std::uint32_t most_prefetched = 0;
  bool keeps_places = false;
  bool counts_from_end = false;
  bool skips_strays = false;
  /// Uses that are not counted take only free slots.
  bool is_counted = true;
  /// The host writes the rows that no slot has into their first destinations, after the plan.
  bool is_fetched_by_host = false;
  /// The plan does nothing but empty the slots of the array.
  bool forgets = false;

  [[nodiscard]] HOSTLINK_ANYWHERE std::int64_t index_at(std::uint32_t request) const {
    if (indices == nullptr) return std::int64_t{first_row} + request;
    return index_bytes == 4 ? static_cast<const std::int32_t*>(indices)[request]
                            : static_cast<const std::int64_t*>(indices)[request];
  }
  /// `rows` for an index that is out of range.
  [[nodiscard]] HOSTLINK_ANYWHERE std::uint32_t row_for(std::int64_t index) const {
    if (index < 0 && counts_from_end) index += rows;
    return index >= 0 && index < std::int64_t{rows} ? static_cast<std::uint32_t>(index) : rows;
  }
  [[nodiscard]] HOSTLINK_ANYWHERE std::byte* place_of(std::uint32_t request,
                                                      std::uint32_t row) const {
    return into + ((keeps_places ? row : request) * row_bytes);
  }
};

/// The most tiles that a row of so many elements touches.
HOSTLINK_ANYWHERE std::size_t tiles_touched(std::size_t elements) {
  const bool is_aligned = elements % tile_elements == 0 || tile_elements % elements == 0;
  return ((elements + tile_elements - 1) / tile_elements) + (is_aligned ? 0 : 1);
}

HOSTLINK_ANYWHERE std::size_t slot_table_bytes(std::size_t elements) {
  return ((tiles_touched(elements) * sizeof(held_tile)) + alignment - 1) / alignment * alignment;
}

/// The parts that each request is divided into.
HOSTLINK_ANYWHERE std::size_t parts_of_row(const row_work& work, bool is_packed) {
  return is_packed ? tiles_touched(work.row_bytes / bytes_of(work.type))
                   : (work.row_bytes + row_part_bytes - 1) / row_part_bytes;
}

/// One word, so that threads may race to write it: the array plus one, and 40 bits of the index.
struct stray_report {
  static constexpr unsigned index_bits = 40;
  /// It stands for every index that is this large, or as far below 0.
  static constexpr std::int64_t farthest = (std::int64_t{1} << (index_bits - 1)) - 1;

  unsigned long long word;

  static HOSTLINK_ANYWHERE stray_report of(std::uint32_t array, std::int64_t index) {
    if (index > farthest || index < -farthest) index = index < 0 ? -farthest : farthest;
    const auto low = static_cast<unsigned long long>(index) & ((1ULL << index_bits) - 1);
    return {((array + 1ULL) << index_bits) | low};
  }
  [[nodiscard]] std::size_t array() const { return (word >> index_bits) - 1; }
  [[nodiscard]] std::int64_t index() const {
    return static_cast<std::int64_t>(word << (64 - index_bits)) >> (64 - index_bits);
  }
};

}  // namespace hostlink::detail::codec
