// `in`, `out` and `inout`, which name a pipeline's arrays.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/copy.hpp>

#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

namespace hostlink {

enum class operand_use { in, out, inout };

/// An array whose first axis counts rows, and what the pipeline does with it.
struct operand {
  array_ref array;
  operand_use use;
};

namespace detail {

/// `elements` of `element_bytes` each, as rows of bytes. Throws unless `row_width` divides them.
HOSTLINK_API operand rows_of(const void* data, std::size_t elements, std::size_t element_bytes,
                             std::size_t row_width, operand_use use);

/// An operand whose chunks reach the body as `std::span<T>`.
template <class T>
struct span_operand {
  operand plain;

  static std::span<T> argument(const array_ref& part) {
    return {static_cast<T*>(const_cast<void*>(part.data())), part.size_bytes() / sizeof(T)};
  }
};

/// An operand whose chunks reach the body as `array_ref`.
struct array_operand {
  operand plain;

  static array_ref argument(const array_ref& part) { return part; }
};

template <class T, class Range>
span_operand<T> make_operand(Range& range, std::size_t row_width, operand_use use) {
  static_assert(alignof(T) <= 256, "chunks are aligned to 256 bytes");
  return {rows_of(std::data(range), std::size(range), sizeof(T), row_width, use)};
}

template <class Range>
concept readable = span_like<Range> && outlives_call<Range>;

template <class Range>
concept writable = readable<Range> && !std::is_const_v<element_of<Range>>;

}  // namespace detail

/// Rows of `row_width` elements, in any memory, that the body reads.
template <detail::readable Range>
auto in(Range&& range, std::size_t row_width = 1) {
  return detail::make_operand<const detail::element_of<Range>>(range, row_width, operand_use::in);
}

/// Rows that the body must write in full. What it finds in them is unspecified.
template <detail::writable Range>
auto out(Range&& range, std::size_t row_width = 1) {
  return detail::make_operand<detail::element_of<Range>>(range, row_width, operand_use::out);
}

/// Rows that the body changes in place.
template <detail::writable Range>
auto inout(Range&& range, std::size_t row_width = 1) {
  return detail::make_operand<detail::element_of<Range>>(range, row_width, operand_use::inout);
}

// An operand may be an array with any strides. The body gets its chunks as row-major `array_ref`s.
inline detail::array_operand in(array_ref array) { return {{std::move(array), operand_use::in}}; }
inline detail::array_operand out(array_ref array) { return {{std::move(array), operand_use::out}}; }
inline detail::array_operand inout(array_ref array) {
  return {{std::move(array), operand_use::inout}};
}

}  // namespace hostlink
