#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/error.hpp>

#include <bit>
#include <cstdint>

#include "array/scalar.hpp"

namespace hostlink::detail {

/// What happens to each element on its way, as plain data. The default moves bytes as they are.
struct conversion {
  dtype from = dtype::uint8;
  dtype to = dtype::uint8;
  std::uint8_t src_bytes = 1;
  std::uint8_t dst_bytes = 1;
  /// Whether that end is not in the host's byte order.
  bool src_swapped = false;
  bool dst_swapped = false;

  [[nodiscard]] HOSTLINK_ANYWHERE bool changes_bytes() const {
    return from != to || src_swapped != dst_swapped;
  }
  /// Whether some values of `from` do not fit in `to`.
  [[nodiscard]] bool can_fail() const;
};

/// Among the four float types, among the integers, and from an integer to a float.
bool converts(dtype from, dtype to);

/// From one type of number to another, or to itself.
conversion conversion_between(dtype from, dtype to);

/// The unsigned integer of 1, 2, 4 or 8 bytes.
inline dtype unsigned_type(std::size_t bytes) {
  return static_cast<dtype>(static_cast<int>(dtype::uint8) + std::countr_zero(bytes));
}

/// Where a kernel leaves an integer that did not fit.
struct misfit {
  std::uint64_t value = 0;  ///< Widened. Zero fits any type, so it stands for none.
};

class misfit_error : public error {
 public:
  misfit_error(const conversion& of, std::uint64_t widened);

  [[nodiscard]] std::uint64_t widened() const { return widened_; }

 private:
  std::uint64_t widened_;
};

}  // namespace hostlink::detail
