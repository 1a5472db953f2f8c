#include "io/parsing.hpp"

#include <algorithm>

#include <hostlink/error.hpp>

#include "array/geometry.hpp"

namespace hostlink::detail {

array_ref form_of(dtype type, const array_ref::extents& shape, std::string_view what) {
  try {
    return {static_cast<const void*>(nullptr), type, shape};
  } catch (const error&) {
    throw malformed("The shape {} of {} overflows.", shape_text(shape), what);
  }
}

std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t index = bytes.size(); index-- > 0;) {
    value = (value << 8) | static_cast<unsigned char>(bytes[index]);
  }
  return value;
}

std::string to_little_endian(std::uint64_t value, std::size_t bytes) {
  std::string result;
  for (; result.size() < bytes; value >>= 8) result += static_cast<char>(value & 0xFF);
  return result;
}

std::span<const summed_range> overlapping(std::span<const summed_range> ranges, std::uint64_t begin,
                                          std::uint64_t end) {
  const auto first = std::ranges::upper_bound(ranges, begin, {}, &summed_range::end);
  return {first, std::ranges::lower_bound(first, ranges.end(), end, {}, &summed_range::offset)};
}

}  // namespace hostlink::detail
