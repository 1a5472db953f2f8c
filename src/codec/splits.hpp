// How each type's elements are split into an exponent, which is coded, and the rest, which is not.
#pragma once

#include <cstdint>

#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// The rest of an element lies in up to three planes of these widths, its lowest bits first.
template <unsigned Bytes, unsigned First, unsigned Second = 0, unsigned Third = 0>
struct planes {
  static constexpr unsigned bytes = Bytes;
  static constexpr unsigned first_bits = First;
  static constexpr unsigned second_bits = Second;
  static constexpr unsigned third_bits = Third;

  // Offsets in a coded tile.
  static constexpr unsigned first_plane = sizeof(tile_header);
  static constexpr unsigned second_plane = first_plane + (First * tile_elements / 8);
  static constexpr unsigned third_plane = second_plane + (Second * tile_elements / 8);
  static constexpr unsigned first_tier = third_plane + (Third * tile_elements / 8);
  static constexpr unsigned tail = first_tier + (tile_groups * 4);
  static_assert((Bytes * tile_elements) - tail <= max_tail_bytes);

  /// What a coded tile adds to its entry in the block's table.
  static constexpr std::uint32_t flag = 0;
};

struct bfloat16_split : planes<2, 8> {
  static HOSTLINK_ANYWHERE std::uint32_t exponent(std::uint32_t bits) { return (bits >> 7) & 0xFF; }
  static HOSTLINK_ANYWHERE std::uint32_t rest(std::uint32_t bits) {
    return ((bits >> 8) & 0x80) | (bits & 0x7F);
  }
  static HOSTLINK_ANYWHERE std::uint32_t join(std::uint32_t exponent, std::uint32_t rest) {
    return ((rest & 0x80) << 8) | (exponent << 7) | (rest & 0x7F);
  }
};

/// The upper half is a bfloat16.
struct float32_split : planes<4, 8, 16> {
  static HOSTLINK_ANYWHERE std::uint32_t exponent(std::uint32_t bits) {
    return bfloat16_split::exponent(bits >> 16);
  }
  static HOSTLINK_ANYWHERE std::uint32_t rest(std::uint32_t bits) {
    return ((bits & 0xFFFF) << 8) | bfloat16_split::rest(bits >> 16);
  }
  static HOSTLINK_ANYWHERE std::uint32_t join(std::uint32_t exponent, std::uint32_t rest) {
    return (bfloat16_split::join(exponent, rest & 0xFF) << 16) | (rest >> 8);
  }
};

struct float16_split : planes<2, 8, 2, 1> {
  static HOSTLINK_ANYWHERE std::uint32_t exponent(std::uint32_t bits) {
    return (bits >> 10) & 0x1F;
  }
  static HOSTLINK_ANYWHERE std::uint32_t rest(std::uint32_t bits) {
    return ((bits >> 5) & 0x400) | (bits & 0x3FF);
  }
  static HOSTLINK_ANYWHERE std::uint32_t join(std::uint32_t exponent, std::uint32_t rest) {
    return ((rest & 0x400) << 5) | ((exponent & 0x1F) << 10) | (rest & 0x3FF);
  }
};

/// For float16 that was made from bfloat16, whose last three bits are 0 in all but the smallest
/// values. Those bits are coded with the exponent, where they cost almost nothing.
struct short_float16_split : planes<2, 8> {
  static constexpr std::uint32_t flag = short_flag;
  static constexpr std::uint32_t last_bits = 7;

  static HOSTLINK_ANYWHERE std::uint32_t exponent(std::uint32_t bits) {
    return ((bits & last_bits) << 5) | ((bits >> 10) & 0x1F);
  }
  static HOSTLINK_ANYWHERE std::uint32_t rest(std::uint32_t bits) {
    return ((bits >> 8) & 0x80) | ((bits >> 3) & 0x7F);
  }
  static HOSTLINK_ANYWHERE std::uint32_t join(std::uint32_t exponent, std::uint32_t rest) {
    return ((rest & 0x80) << 8) | ((exponent & 0x1F) << 10) | ((rest & 0x7F) << 3) |
           (exponent >> 5);
  }
};

/// The four bits after the sign are coded. In e5m2 those are all of the exponent but its last bit.
struct float8_split : planes<1, 4> {
  static HOSTLINK_ANYWHERE std::uint32_t exponent(std::uint32_t bits) { return (bits >> 3) & 0xF; }
  static HOSTLINK_ANYWHERE std::uint32_t rest(std::uint32_t bits) {
    return ((bits >> 4) & 8) | (bits & 7);
  }
  static HOSTLINK_ANYWHERE std::uint32_t join(std::uint32_t exponent, std::uint32_t rest) {
    return ((rest & 8) << 4) | ((exponent & 0xF) << 3) | (rest & 7);
  }
};

/// Calls `action` with a tile's split. `is_short()` is asked only of a float16 tile.
template <class Question, class Action>
HOSTLINK_ANYWHERE void with_split(number type, const Question& is_short, const Action& action) {
  if (type == number::bfloat16) {
    action(bfloat16_split{});
  } else if (type == number::float32) {
    action(float32_split{});
  } else if (type == number::float8) {
    action(float8_split{});
  } else if (is_short()) {
    action(short_float16_split{});
  } else {
    action(float16_split{});
  }
}

}  // namespace hostlink::detail::codec
