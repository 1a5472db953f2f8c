// Floats whose exponents are spread in ways that matter to the codec.
#pragma once

#include <hostlink/array_ref.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

#include "support/memory.hpp"

namespace hostlink::test {

enum class spread { trained, zeros, masked, not_numbers, outliers, wide, random_bits, in_runs };
inline constexpr std::array all_spreads{spread::trained,     spread::zeros,    spread::masked,
                                        spread::not_numbers, spread::outliers, spread::wide,
                                        spread::random_bits, spread::in_runs};

/// Elements that are no floats have 2 or 4 bytes, and are laid out as bfloat16 or float32 is.
bytes weights(dtype type, std::size_t count, spread how, std::uint64_t seed);

/// A one-dimensional array on a device, and the bytes that it began with.
struct on_device {
  on_device(dtype type, bytes contents, int device = 0);

  /// Gives every byte a value other than its first.
  void spoil() { where.write(scaled(values, 1, 1)); }
  [[nodiscard]] testing::AssertionResult intact() const { return same(where.read(), values); }

  bytes values;
  memory where;
  array_ref array;
};

/// The elements in row-major order, by way of a plain copy.
bytes elements_of(const array_ref& array);

/// Trained bfloat16 weights.
inline on_device trained(std::size_t count, std::uint64_t seed = 1, int device = 0) {
  return {dtype::bfloat16, weights(dtype::bfloat16, count, spread::trained, seed), device};
}

}  // namespace hostlink::test
