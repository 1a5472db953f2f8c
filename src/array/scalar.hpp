// Converting one number, for the host's loops and the kernels alike. Each function rounds once, to
// nearest even, and has no branch that would keep a loop over it from being vectorised.
#pragma once

#include <hostlink/dtype.hpp>

#include <cstdint>
#include <cstring>

#include "base/anywhere.hpp"

namespace hostlink::detail {

template <class To, class From>
HOSTLINK_ANYWHERE To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

HOSTLINK_ANYWHERE std::uint32_t choose(bool first, std::uint32_t a, std::uint32_t b) {
  return b ^ ((a ^ b) & (first ? ~0U : 0U));
}

inline constexpr std::uint32_t float_sign = 0x80000000;
inline constexpr std::uint32_t float_infinity = 0x7F800000;
/// The difference between the exponents' biases in float32 and float16, in float32's place.
inline constexpr std::uint32_t half_rebias = (127U - 15U) << 23;

// These four take and give bit patterns. A NaN stays one, with its sign.

HOSTLINK_ANYWHERE std::uint32_t bfloat16_to_float(std::uint32_t value) { return value << 16; }

HOSTLINK_ANYWHERE std::uint32_t float_to_bfloat16(std::uint32_t value) {
  const std::uint32_t rounded = value + 0x7FFF + ((value >> 16) & 1);
  const bool nan = static_cast<std::int32_t>(value & ~float_sign) > std::int32_t{float_infinity};
  return choose(nan, value | 0x400000, rounded) >> 16;
}

HOSTLINK_ANYWHERE std::uint32_t float16_to_float(std::uint32_t value) {
  const auto magnitude = static_cast<std::int32_t>(value & 0x7FFF);
  const std::uint32_t normal = (magnitude << 13) + (half_rebias << (magnitude >= 0x7C00 ? 1 : 0));
  const auto subnormal = same_bits<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return ((value & 0x8000) << 16) | choose(magnitude < 0x400, subnormal, normal);
}

HOSTLINK_ANYWHERE std::uint32_t float_to_float16(std::uint32_t value) {
  const std::uint32_t magnitude = value & ~float_sign;
  const auto compared = static_cast<std::int32_t>(magnitude);
  const std::uint32_t normal = (magnitude - half_rebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Beside a half, float32's last bit is worth float16's least, so the addition does the rounding.
  const std::uint32_t subnormal =
      same_bits<std::uint32_t>(same_bits<float>(magnitude) + 0.5F) - same_bits<std::uint32_t>(0.5F);
  const std::uint32_t beyond =
      choose(compared > std::int32_t{float_infinity}, 0x7E00 | ((magnitude >> 13) & 0x3FF), 0x7C00);
  const std::uint32_t finite = choose(compared < 0x38800000, subnormal, normal);
  return ((value >> 16) & 0x8000) | choose(compared >= 0x47800000, beyond, finite);
}

/// Truncates, and sets the last bit if that lost anything. Rounding the result to a narrower type
/// then gives what rounding `value` itself would.
HOSTLINK_ANYWHERE std::uint32_t to_float_rounded_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const auto back = same_bits<std::uint64_t>(static_cast<double>(nearest));
  const auto exact = same_bits<std::uint64_t>(value);
  // The signs are equal, so the patterns are ordered as the magnitudes are.
  const bool too_far = back > exact && value == value;  // NOLINT(misc-redundant-expression): NaN
  return (same_bits<std::uint32_t>(nearest) - (too_far ? 1 : 0)) | (back != exact ? 1 : 0);
}

enum class family : std::uint8_t { signed_integer, unsigned_integer, real, other };

HOSTLINK_ANYWHERE constexpr family family_of(dtype type) {
  if (type >= dtype::int8 && type <= dtype::int64) return family::signed_integer;
  if (type >= dtype::uint8 && type <= dtype::uint64) return family::unsigned_integer;
  return type >= dtype::float16 && type <= dtype::float64 ? family::real : family::other;
}

/// For the types that convert, whose enumerators are in order of size.
HOSTLINK_ANYWHERE constexpr unsigned integer_bits(dtype type) {
  return 8U << ((static_cast<unsigned>(type) - static_cast<unsigned>(dtype::int8)) % 4);
}

/// The bits of the same number in its family's widest type.
HOSTLINK_ANYWHERE std::uint64_t widen(dtype from, std::uint64_t bits) {
  if (family_of(from) == family::signed_integer) {
    const unsigned spare = 64 - integer_bits(from);
    return static_cast<std::int64_t>(bits << spare) >> spare;
  }
  if (family_of(from) != family::real || from == dtype::float64) return bits;
  auto single = static_cast<std::uint32_t>(bits);
  if (from == dtype::float16) single = float16_to_float(single);
  if (from == dtype::bfloat16) single = bfloat16_to_float(single);
  return same_bits<std::uint64_t>(static_cast<double>(same_bits<float>(single)));
}

/// Whether a widened number is within the range of `to`. For a float type it always is.
HOSTLINK_ANYWHERE bool fits(family from, std::uint64_t wide, dtype to) {
  if (family_of(to) == family::real) return true;
  const bool to_signed = family_of(to) == family::signed_integer;
  const bool negative = from == family::signed_integer && static_cast<std::int64_t>(wide) < 0;
  const std::uint64_t most = ~std::uint64_t{0} >> (64 - integer_bits(to) + (to_signed ? 1 : 0));
  return negative ? to_signed && ~wide <= most : wide <= most;
}

/// An integer as a double, in which the bits that do not fit leave a trace, as rounding to odd
/// does.
HOSTLINK_ANYWHERE double with_sticky_bit(family from, std::uint64_t wide) {
  constexpr std::uint64_t lost = 0x7FF;
  const bool negative = from == family::signed_integer && static_cast<std::int64_t>(wide) < 0;
  std::uint64_t magnitude = negative ? 0 - wide : wide;
  if (magnitude >> 53 != 0) magnitude = (magnitude | ((magnitude & lost) + lost)) & ~lost;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

/// The bits of a widened number as `to`, in the low end of the result.
HOSTLINK_ANYWHERE std::uint64_t narrow(family from, std::uint64_t wide, dtype to) {
  if (family_of(to) != family::real) return wide;
  if (to == dtype::float64) {
    if (from == family::real) return wide;
    return same_bits<std::uint64_t>(from == family::signed_integer
                                        ? static_cast<double>(static_cast<std::int64_t>(wide))
                                        : static_cast<double>(wide));
  }
  const double value = from == family::real ? same_bits<double>(wide) : with_sticky_bit(from, wide);
  if (to == dtype::float32) return same_bits<std::uint32_t>(static_cast<float>(value));
  const std::uint32_t odd = to_float_rounded_odd(value);
  return to == dtype::float16 ? float_to_float16(odd) : float_to_bfloat16(odd);
}

}  // namespace hostlink::detail
