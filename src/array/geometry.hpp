// Arrays' shapes, and how the bytes of two arrays pair up.
#pragma once

#include <hostlink/array_ref.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "array/strided.hpp"
#include "base/bytes.hpp"

namespace hostlink::detail {

/// Such as "(2, 3)".
std::string shape_text(std::span<const std::int64_t> shape);

/// A row-major array with no address, and the shape and type of `like`.
array_ref row_major_form(const array_ref& like, std::endian byte_order = std::endian::little);

/// A row-major array with no address, the shape of `like`, and `type` if that is given.
array_ref converted_form(const array_ref& like, std::optional<dtype> type);

inline bool same_form(const array_ref& a, const array_ref& b) {
  return a.type() == b.type() && std::ranges::equal(a.shape(), b.shape());
}

inline bool same_view(const array_ref& a, const array_ref& b) {
  return a.data() == b.data() && same_form(a, b) && std::ranges::equal(a.strides(), b.strides());
}

/// `count` rows along an axis. An end with no indices has just that many.
struct row_choice {
  std::size_t axis = 0;
  std::int64_t count = 0;
  std::span<const std::int64_t> dst = {};
  std::span<const std::int64_t> src = {};
};

/// Pairs the elements of two arrays of one shape, or those in some rows, in row-major order and in
/// the fewest dimensions. The types are equal, or convert.
strided_layout pair_up(const array_ref& dst, const array_ref& src,
                       const std::optional<row_choice>& rows = std::nullopt);

}  // namespace hostlink::detail
