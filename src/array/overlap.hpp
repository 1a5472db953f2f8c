// Which bytes arrays cover, and whether they share any. No array here is empty.
#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace hostlink::detail {

/// From an array's lowest byte to its highest.
std::span<const std::byte> hull_of(const array_ref& array);

inline address_range addresses_of(const array_ref& array) {
  const std::span hull = hull_of(array);
  return address_range::of(hull.data(), hull.size());
}

/// Whether two elements may share a byte. Exact for views made by slicing, transposing and
/// broadcasting.
bool may_overlap_itself(const array_ref& array);

/// Whether two arrays may share a byte. It tells apart interleaved views, such as two column ranges
/// of one matrix, but says yes where it cannot prove no.
bool may_overlap(const array_ref& a, const array_ref& b);

/// Calls `visit` with the indices of every two arrays that may share a byte, unless neither is
/// `written`. Null arrays are passed over. For the usual lists, such as the columns or tiles of one
/// matrix, it takes about linear time.
void for_each_overlap(std::span<const array_ref* const> arrays,
                      const std::function<bool(std::size_t)>& written,
                      const std::function<void(std::size_t, std::size_t)>& visit);

using index_groups = std::vector<std::vector<std::size_t>>;

/// The arrays that may share bytes, directly or by way of others, as sorted groups of two or more
/// indices. Null arrays are passed over. It takes about linear time even if all share bytes.
index_groups overlap_groups(std::span<const array_ref* const> arrays);

}  // namespace hostlink::detail
