// Which bytes an array covers, and how those of two arrays pair up.
#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/strided.hpp"

namespace hostlink::detail {

inline constexpr std::size_t dtype_count = static_cast<std::size_t>(dtype::float4_e2m1fn_x2) + 1;

/// Such as "(2, 3)".
std::string shape_text(std::span<const std::int64_t> shape);

/// A row-major array with no address, and the shape and type of `like`.
array_ref row_major_form(const array_ref& like, std::endian byte_order = std::endian::little);

// The arrays below are not empty.

/// From an array's lowest byte to its highest.
std::span<const std::byte> hull_of(const array_ref& array);

inline address_range addresses_of(const array_ref& array) {
  const std::span hull = hull_of(array);
  return address_range::of(hull.data(), hull.size());
}

/// Whether the array is row-major with no gaps.
bool is_row_major(const array_ref& array);

/// Whether two elements may share a byte. Exact for views made by slicing, transposing and
/// broadcasting.
bool may_overlap_itself(const array_ref& array);

/// Whether two arrays may share a byte. It tells apart interleaved views, such as two column ranges
/// of one matrix, but says yes where it cannot prove no.
bool may_overlap(const array_ref& a, const array_ref& b);

/// Pairs the bytes of two arrays of one shape and type, in the fewest dimensions, and in the order
/// in which the leading array lies in memory.
strided_layout pair_up(const array_ref& dst, const array_ref& src, bool source_leads);

}  // namespace hostlink::detail
