// The packed form of bfloat16 and float32 elements. It lives in memory alone, and may change.
//
// Only exponents are coded. A tile ranks its exponents by how common they are, and codes each in
// tiers of 2 bits. A tier's codes 0 to 2 name three exponents, and its code 3 escapes to the next
// tier. After the third tier comes the exponent itself, as a literal byte.
//
//   block:  a table with a 32-bit entry for each tile | the tiles, in any order
//   tile:   header | sign and 7 mantissa bits of each element | low halves, of float32
//           | first tier | tail
//   tail:   second tier | third tier | literals
//
// A tile that would not shrink holds its elements raw. A coded tile is filled up with zeros.
#pragma once

#include <cstddef>
#include <cstdint>

#include "array/scalar.hpp"

namespace hostlink::detail::codec {

/// A group is one thread's share of a tile. Its first tier is one 32-bit word.
inline constexpr unsigned group_elements = 16;
inline constexpr unsigned tile_groups = 256;
inline constexpr unsigned tile_elements = tile_groups * group_elements;
inline constexpr unsigned block_tiles = 256;
inline constexpr unsigned block_elements = block_tiles * tile_elements;
/// Of blocks and of tiles.
inline constexpr unsigned alignment = 16;

inline constexpr unsigned exponents = 256;
inline constexpr unsigned tiers = 3;
inline constexpr unsigned escape = 3;
/// The commonest exponents have a rank below this, and all others have this one.
inline constexpr unsigned literal_rank = tiers * escape;

/// A table's entry is its tile's offset in the block, plus this if the tile is raw.
inline constexpr std::uint32_t raw_flag = 1;

/// Unpacking may be given any bytes, since a failed transfer still sends its slots. It then reads
/// less than this far past the end of a block, and writes only the block's elements.
inline constexpr unsigned overread_bytes = 6 * tile_elements;

HOSTLINK_ANYWHERE constexpr unsigned parts_of(unsigned count, unsigned part) {
  return (count + part - 1) / part;
}
HOSTLINK_ANYWHERE constexpr unsigned aligned(unsigned bytes) {
  return parts_of(bytes, alignment) * alignment;
}
HOSTLINK_ANYWHERE constexpr unsigned at_most(unsigned value, unsigned limit) {
  return value < limit ? value : limit;
}

/// Contiguous elements of one array, and their packed form.
struct block {
  std::byte* elements = nullptr;  ///< Aligned to an element.
  std::byte* packed = nullptr;
  std::uint32_t count = 0;
  std::uint32_t element_bytes = 0;
  std::uint32_t packed_bytes = 0;
  std::uint32_t counter = 0;  ///< The index of its counter, for measuring and packing.

  [[nodiscard]] HOSTLINK_ANYWHERE unsigned tiles() const { return parts_of(count, tile_elements); }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned table_bytes() const { return aligned(tiles() * 4); }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned count_in(unsigned tile) const {
    return at_most(count - (tile * tile_elements), tile_elements);
  }
  [[nodiscard]] HOSTLINK_ANYWHERE std::byte* elements_of(unsigned tile) const {
    return elements + (std::size_t{tile} * tile_elements * element_bytes);
  }
};

enum class pass {
  /// Adds the bytes of each block's tiles to its counter.
  measure,
  /// Takes each tile's room from what the counter has left. A counter that does not end at 0 tells
  /// that the elements have changed since they were measured.
  pack,
  unpack,
};

/// The blocks of one launch, as its argument, which may have 4 KiB.
struct block_list {
  static constexpr unsigned capacity = 120;

  block blocks[capacity];  // NOLINT(modernize-avoid-c-arrays): for the kernels.
  std::uint32_t* counters = nullptr;
  unsigned size = 0;
};

struct [[gnu::may_alias]] alignas(alignment) tile_header {
  /// For each tier, the exponents that its codes name, from the low byte up.
  std::uint32_t tables[tiers];  // NOLINT(modernize-avoid-c-arrays): for the kernels.
  std::uint16_t second_codes;
  std::uint16_t third_codes;

  // Offsets in the tail.
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned third_tier() const { return tier_bytes(second_codes); }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned literals() const {
    return third_tier() + tier_bytes(third_codes);
  }

  static HOSTLINK_ANYWHERE unsigned tier_bytes(unsigned codes) {
    return parts_of(at_most(codes, tile_elements), group_elements) * 4;
  }
};

/// Offsets in a coded tile, whose elements have `Bytes` each.
template <unsigned Bytes>
struct tile_layout {
  static constexpr unsigned fractions = sizeof(tile_header);
  static constexpr unsigned low_halves = fractions + tile_elements;
  static constexpr unsigned first_tier = low_halves + ((Bytes - 2) * tile_elements);
  static constexpr unsigned tail = first_tier + (tile_groups * 4);
};

/// With a longer tail, a tile is raw.
inline constexpr unsigned max_tail_bytes = (2 * tile_elements) - tile_layout<2>::tail;

}  // namespace hostlink::detail::codec
