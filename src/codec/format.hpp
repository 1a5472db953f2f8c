// The packed form of floating-point elements. It lives in memory alone, and may change.
//
// Only exponents are coded. A tile ranks its exponents by how common they are, and codes each in
// tiers of 2 bits. A tier's codes 0 to 2 name three exponents, and its code 3 escapes to the next
// tier. After the third tier comes the exponent itself, as a literal byte.
//
//   block:  a table with a 32-bit entry for each tile | the tiles, in any order
//   tile:   header | planes with the other bits of each element | first tier | tail
//   tail:   second tier | third tier | literals
//
// A tile that would not shrink holds its elements raw. A coded tile is filled up with zeros.
#pragma once

#include <hostlink/dtype.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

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

/// A table's entry has its tile's size above its offset in the block, plus these flags.
inline constexpr std::uint32_t raw_flag = 1;
/// Of a float16 tile whose last three bits are coded with the exponents.
inline constexpr std::uint32_t short_flag = 2;
inline constexpr unsigned offset_bits = 22;

HOSTLINK_ANYWHERE constexpr std::uint32_t tile_offset(std::uint32_t entry) {
  return entry & ((1U << offset_bits) - alignment);
}
HOSTLINK_ANYWHERE constexpr std::uint32_t tile_bytes(std::uint32_t entry) {
  return ((entry >> offset_bits) + 1) * alignment;
}
static_assert(tile_bytes(~0U) == tile_elements * sizeof(float));
static_assert((block_tiles * 4) + ((block_tiles - 1) * tile_bytes(~0U)) <= tile_offset(~0U));

/// The types that are packed.
enum class number : std::uint32_t { bfloat16, float32, float16, float8 };

/// Empty for a type that is always held raw.
inline std::optional<number> number_of(dtype type) {
  switch (type) {
    case dtype::bfloat16:
      return number::bfloat16;
    case dtype::float32:
      return number::float32;
    case dtype::float16:
      return number::float16;
    case dtype::float8_e4m3:
    case dtype::float8_e4m3b11fnuz:
    case dtype::float8_e4m3fn:
    case dtype::float8_e4m3fnuz:
    case dtype::float8_e5m2:
    case dtype::float8_e5m2fnuz:
      return number::float8;
    default:
      return std::nullopt;
  }
}

HOSTLINK_ANYWHERE constexpr unsigned bytes_of(number type) {
  if (type == number::float8) return 1;
  return type == number::float32 ? 4 : 2;
}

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
  number type = number::bfloat16;
  std::uint32_t packed_bytes = 0;
  std::uint32_t counter = 0;  ///< The index of its counter, for measuring and packing.

  [[nodiscard]] HOSTLINK_ANYWHERE unsigned tiles() const { return parts_of(count, tile_elements); }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned table_bytes() const { return aligned(tiles() * 4); }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned count_in(unsigned tile) const {
    return at_most(count - (tile * tile_elements), tile_elements);
  }
  [[nodiscard]] HOSTLINK_ANYWHERE std::byte* elements_of(unsigned tile) const {
    return elements + (std::size_t{tile} * tile_elements * bytes_of(type));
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

/// With a longer tail, a tile of any type is raw.
inline constexpr unsigned max_tail_bytes = tile_elements - sizeof(tile_header) - (tile_groups * 4);

}  // namespace hostlink::detail::codec
