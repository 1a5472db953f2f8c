// The steps of packing and unpacking one group, for the kernels and the host alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "codec/format.hpp"
#include "codec/splits.hpp"

// A kernel keeps a group in registers only if every index into it is a constant.
#ifdef __CUDA_ARCH__
#define HOSTLINK_UNROLLED _Pragma("unroll")
#else
#define HOSTLINK_UNROLLED
#endif

namespace hostlink::detail::codec {

using word = std::uint32_t __attribute__((may_alias));

template <class Value>
HOSTLINK_ANYWHERE Value& value_at(std::byte* start, unsigned index = 0) {
  return reinterpret_cast<Value*>(start)[index];
}

HOSTLINK_ANYWHERE word& word_at(std::byte* start, unsigned index) {
  return reinterpret_cast<word*>(start)[index];
}

/// A field of `Bits` for each element of a group.
template <unsigned Bits>
struct [[gnu::may_alias]] alignas(at_most(2 * Bits, alignment)) fields {
  using unit = std::conditional_t<Bits == 1, std::uint16_t, std::uint32_t>;
  static constexpr unsigned per_unit = 8 * sizeof(unit) / Bits;
  static constexpr std::uint32_t mask = ~0U >> (32 - Bits);

  unit units[group_elements / per_unit];  // NOLINT(modernize-avoid-c-arrays)

  [[nodiscard]] HOSTLINK_ANYWHERE std::uint32_t get(unsigned index) const {
    return (units[index / per_unit] >> (index % per_unit * Bits)) & mask;
  }
  /// The field must be 0, and `value` must fit it.
  HOSTLINK_ANYWHERE void set(unsigned index, std::uint32_t value) {
    units[index / per_unit] |= value << (index % per_unit * Bits);
  }
};

/// A group's share of a plane that a type does not have.
template <>
struct fields<0> {
  static constexpr std::uint32_t mask = 0;

  static HOSTLINK_ANYWHERE std::uint32_t get(unsigned /*index*/) { return 0; }
  static HOSTLINK_ANYWHERE void set(unsigned /*index*/, std::uint32_t /*value*/) {}
};

template <unsigned Bytes>
using group_of = fields<8 * Bytes>;

template <unsigned Bytes>
using element_bits =
    std::conditional_t<Bytes == 1, std::uint8_t,
                       std::conditional_t<Bytes == 2, std::uint16_t, std::uint32_t>>;

/// The bits of a group's elements that are not coded.
template <class Split>
struct group_rest {
  static constexpr unsigned third_shift = Split::first_bits + Split::second_bits;

  fields<Split::first_bits> first{};
  fields<Split::second_bits> second{};
  fields<Split::third_bits> third{};

  [[nodiscard]] HOSTLINK_ANYWHERE std::uint32_t get(unsigned index) const {
    return first.get(index) | (second.get(index) << Split::first_bits) |
           (third.get(index) << third_shift);
  }
  HOSTLINK_ANYWHERE void set(unsigned index, std::uint32_t rest) {
    first.set(index, rest & first.mask);
    second.set(index, (rest >> Split::first_bits) & second.mask);
    third.set(index, (rest >> third_shift) & third.mask);
  }

  /// Gives `move(own, in_tile)` each plane's fields here, and their place in a tile.
  template <class Move>
  HOSTLINK_ANYWHERE void pair_with(std::byte* tile, unsigned group, const Move& move) {
    move(first, value_at<decltype(first)>(tile + Split::first_plane, group));
    if constexpr (Split::second_bits > 0) {
      move(second, value_at<decltype(second)>(tile + Split::second_plane, group));
    }
    if constexpr (Split::third_bits > 0) {
      move(third, value_at<decltype(third)>(tile + Split::third_plane, group));
    }
  }

  static HOSTLINK_ANYWHERE group_rest read(std::byte* tile, unsigned group) {
    group_rest rest;
    rest.pair_with(tile, group, [](auto& own, const auto& in_tile) { own = in_tile; });
    return rest;
  }
};

HOSTLINK_ANYWHERE bool is_whole(const std::byte* elements, unsigned count, unsigned group) {
  return (group + 1) * group_elements <= count &&
         reinterpret_cast<std::uintptr_t>(elements) % alignment == 0;
}

/// One group of a tile's `count` elements. Those past the end are 0.
template <unsigned Bytes>
HOSTLINK_ANYWHERE group_of<Bytes> load_group(std::byte* elements, unsigned count, unsigned group) {
  if (is_whole(elements, count, group)) return value_at<group_of<Bytes>>(elements, group);
  group_of<Bytes> values{};
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    const unsigned at = (group * group_elements) + index;
    if (at < count) values.set(index, value_at<element_bits<Bytes>>(elements, at));
  }
  return values;
}

template <unsigned Bytes>
HOSTLINK_ANYWHERE void store_group(std::byte* elements, unsigned count, unsigned group,
                                   const group_of<Bytes>& values) {
  if (is_whole(elements, count, group)) {
    value_at<group_of<Bytes>>(elements, group) = values;
    return;
  }
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    const unsigned at = (group * group_elements) + index;
    if (at < count) value_at<element_bits<Bytes>>(elements, at) = values.get(index);
  }
}

/// Whether a group of float16 has more use for its last three bits than values made from bfloat16.
HOSTLINK_ANYWHERE bool uses_last_bits(const group_of<2>& values) {
  unsigned count = 0;
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    count += (values.get(index) & short_float16_split::last_bits) != 0 ? 1 : 0;
  }
  return count > group_elements / 2;
}

/// Whether a float16 tile is short, given how many of its groups use their last bits.
HOSTLINK_ANYWHERE bool is_short_with(unsigned groups) { return groups <= tile_groups / 8; }

/// An exponent and how often a tile has it, as one number that sorts by both.
HOSTLINK_ANYWHERE std::uint32_t tally(unsigned exponent, unsigned count) {
  return (count << 8) | exponent;
}

/// `tallies` has one for each exponent.
HOSTLINK_ANYWHERE unsigned rank_of(const std::uint32_t* tallies, unsigned exponent) {
  const std::uint32_t own = tallies[exponent];
  if (own == tally(exponent, 0)) return literal_rank;
  unsigned ahead = 0;
  for (unsigned other = 0; other < exponents; ++other) ahead += tallies[other] > own ? 1 : 0;
  return at_most(ahead, literal_rank);
}

/// How a tile is held.
struct tile_choice {
  tile_header header;
  unsigned bytes;
  bool raw;
  /// What it adds to its entry.
  std::uint32_t flag;
};

/// `commonest` has the tally of each rank below `literal_rank`, or 0.
template <class Split>
HOSTLINK_ANYWHERE tile_choice choose(const std::uint32_t* commonest, unsigned count) {
  tile_header header{};
  unsigned left = tile_elements;
  HOSTLINK_UNROLLED
  for (unsigned rank = 0; rank < literal_rank; ++rank) {
    if (rank == escape) header.second_codes = left;
    if (rank == 2 * escape) header.third_codes = left;
    header.tables[rank / escape] |= (commonest[rank] & 0xFF) << (rank % escape * 8);
    left -= commonest[rank] >> 8;
  }
  const unsigned coded = aligned(Split::tail + header.literals() + left);
  const unsigned raw = parts_of(count, group_elements) * sizeof(group_of<Split::bytes>);
  return {header, at_most(coded, raw), coded >= raw, coded >= raw ? raw_flag : Split::flag};
}

/// A group's codes in each tier, from the low bits up. Unused bits are 0.
struct group_codes {
  std::uint32_t first = 0;
  std::uint32_t second = 0;
  std::uint32_t third = 0;
};

/// What the earlier groups of a tile have put into each part of its tail.
struct tail_position {
  unsigned second = 0;
  unsigned third = 0;
  unsigned literals = 0;
};

HOSTLINK_ANYWHERE unsigned escapes_in(std::uint32_t codes) {
  const std::uint32_t marks = codes & (codes >> 1) & 0x55555555;
#ifdef __CUDA_ARCH__
  return __popc(marks);
#else
  return __builtin_popcount(marks);
#endif
}

/// `ranks` has the rank of each exponent.
template <class Split>
HOSTLINK_ANYWHERE group_codes codes_of(const group_of<Split::bytes>& values,
                                       const std::uint8_t* ranks) {
  group_codes codes;
  HOSTLINK_UNROLLED
  for (unsigned index = group_elements; index-- > 0;) {
    const unsigned rank = ranks[Split::exponent(values.get(index))];
    codes.first = (codes.first << 2) | at_most(rank, escape);
    if (rank >= escape) codes.second = (codes.second << 2) | at_most(rank - escape, escape);
    if (rank >= 2 * escape) codes.third = (codes.third << 2) | (rank - (2 * escape));
  }
  return codes;
}

/// Writes a group's share of a tile, but for the tail.
template <class Split>
HOSTLINK_ANYWHERE void write_planes(std::byte* tile, unsigned group,
                                    const group_of<Split::bytes>& values,
                                    const group_codes& codes) {
  group_rest<Split> rest;
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    rest.set(index, Split::rest(values.get(index)));
  }
  rest.pair_with(tile, group, [](const auto& own, auto& in_tile) { in_tile = own; });
  word_at(tile + Split::first_tier, group) = codes.first;
}

/// Gives a group's share of a tail to `merge(index, bits)`, which sets those bits in that word.
template <class Split, class Merge>
HOSTLINK_ANYWHERE void write_tail(const tile_header& header, tail_position at,
                                  const group_of<Split::bytes>& values, const group_codes& codes,
                                  const std::uint8_t* ranks, const Merge& merge) {
  const auto put = [&](unsigned bit, std::uint32_t bits) {
    const std::uint64_t moved = std::uint64_t{bits} << (bit % 32);
    if (static_cast<std::uint32_t>(moved) != 0) merge(bit / 32, static_cast<std::uint32_t>(moved));
    if (moved >> 32 != 0) merge((bit / 32) + 1, static_cast<std::uint32_t>(moved >> 32));
  };
  put(2 * at.second, codes.second);
  put((8 * header.third_tier()) + (2 * at.third), codes.third);
  if (escapes_in(codes.third) == 0) return;
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    const std::uint32_t exponent = Split::exponent(values.get(index));
    if (ranks[exponent] == literal_rank) put(8 * (header.literals() + at.literals++), exponent);
  }
}

/// `count` codes of a tier, from `position` on.
HOSTLINK_ANYWHERE std::uint32_t read_codes(std::byte* tier, unsigned position, unsigned count) {
  if (count == 0) return 0;
  const unsigned skipped = position % group_elements;
  std::uint64_t both = word_at(tier, position / group_elements);
  if (skipped + count > group_elements) {
    both |= std::uint64_t{word_at(tier, (position / group_elements) + 1)} << 32;
  }
  return static_cast<std::uint32_t>(both >> (2 * skipped)) & (~0U >> (32 - (2 * count)));
}

/// Unpacks one group. `before(tier, count)` is told how many of the group's codes escape from that
/// tier, and returns how many did in the tile's earlier groups.
template <class Split, class Before>
HOSTLINK_ANYWHERE group_of<Split::bytes> read_group(std::byte* tile, unsigned group,
                                                    const Before& before) {
  const auto header = value_at<tile_header>(tile);
  const auto rest = group_rest<Split>::read(tile, group);

  std::byte* tail = tile + Split::tail;
  const auto follow = [&](unsigned tier, std::uint32_t codes, std::byte* next_tier) {
    return read_codes(next_tier, before(tier, escapes_in(codes)), escapes_in(codes));
  };
  group_codes codes{word_at(tile + Split::first_tier, group)};
  codes.second = follow(0, codes.first, tail);
  codes.third = follow(1, codes.second, tail + header.third_tier());
  const std::byte* literal = tail + header.literals() + before(2, escapes_in(codes.third));

  group_of<Split::bytes> values{};
  HOSTLINK_UNROLLED
  for (unsigned index = 0; index < group_elements; ++index) {
    unsigned code = (codes.first >> (2 * index)) & 3;
    std::uint32_t table = header.tables[0];
    if (code == escape) {
      code = codes.second & 3;
      codes.second >>= 2;
      table = header.tables[1];
    }
    if (code == escape) {
      code = codes.third & 3;
      codes.third >>= 2;
      table = header.tables[2];
    }
    std::uint32_t exponent = (table >> (8 * code)) & 0xFF;
    if (code == escape) exponent = static_cast<std::uint32_t>(*literal++);
    values.set(index, Split::join(exponent, rest.get(index)));
  }
  return values;
}

/// A tile's entry in its block's table, or 0 if it does not fit. `room` is what the block's counter
/// had before the tile's bytes were taken from it.
HOSTLINK_ANYWHERE std::uint32_t entry_for(const block& into, const tile_choice& choice,
                                          std::uint32_t room) {
  if (room < choice.bytes || room > into.packed_bytes - into.table_bytes()) return 0;
  const std::uint32_t offset = into.table_bytes() + room - choice.bytes;
  return (((choice.bytes / alignment) - 1) << offset_bits) | offset | choice.flag;
}

/// Where an entry's tile is. A wild entry still gives a place in the block.
HOSTLINK_ANYWHERE std::byte* tile_at(const block& in, std::uint32_t entry) {
  return in.packed + at_most(tile_offset(entry), in.packed_bytes);
}

}  // namespace hostlink::detail::codec
