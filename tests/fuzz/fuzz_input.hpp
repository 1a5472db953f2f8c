#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "array/array_file.hpp"
#include "array/overlap.hpp"
#include "io/parsing.hpp"

namespace hostlink::test {

inline void require(bool condition) {
  if (!condition) std::abort();
}

/// A file that holds `input`, and aborts if a parser reads outside it.
inline detail::file_bytes file_of(std::string_view input) {
  return {input.size(), [input](std::uint64_t offset, std::size_t count) {
            require(offset <= input.size() && count <= input.size() - offset);
            return std::string(input.substr(offset, count));
          }};
}

/// Every array that a parser accepts must lie within the file, and clear of the others.
inline void check_bounds(const detail::file_contents& contents, std::uint64_t size) {
  std::uint64_t end = 0;
  for (const detail::listed_array& each : contents.arrays) {
    require(each.offset >= end && each.offset <= size &&
            each.form.size_bytes() <= size - each.offset);
    end = each.offset + each.form.size_bytes();
    const array_ref placed = detail::array_file::place(each.form, nullptr, each.offset);
    require(placed.size() == 0 || detail::hull_of(placed).size() == placed.size_bytes());
  }
}

/// What hostlink writes for an array must read back as that array.
inline void check_same(const detail::listed_array& read, const detail::listed_array& written) {
  require(read.name == written.name && read.offset == written.offset &&
          read.form.type() == written.form.type() &&
          std::ranges::equal(read.form.shape(), written.form.shape()));
}

}  // namespace hostlink::test
