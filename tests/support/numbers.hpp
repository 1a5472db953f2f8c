// Conversions by arithmetic in long double, which holds every value of every type exactly.
#pragma once

#include <hostlink/dtype.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

namespace hostlink::test {

inline constexpr std::array convertible_types{
    dtype::int8,   dtype::int16,  dtype::int32,   dtype::int64,    dtype::uint8,   dtype::uint16,
    dtype::uint32, dtype::uint64, dtype::float16, dtype::bfloat16, dtype::float32, dtype::float64};

bool is_float(dtype type);
/// The least and the greatest value of an integer type.
std::pair<long double, long double> range_of(dtype type);

long double value_of(dtype type, std::uint64_t bits);
/// For a float type, as if its highest exponent were one like the others.
long double unbounded_value_of(dtype type, std::uint64_t bits);
/// Ties go to the even one. An integer must be in range.
std::uint64_t nearest_bits(dtype type, long double value);

/// Empty for an integer that does not fit.
std::optional<std::uint64_t> converted_bits(dtype from, std::uint64_t bits, dtype to);
/// Whether the bits are equal, or both are NaNs.
bool same_number(dtype type, std::uint64_t a, std::uint64_t b);

}  // namespace hostlink::test
