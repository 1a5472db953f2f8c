// Test data, which needs no device.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hostlink::test {

using bytes = std::vector<std::uint8_t>;

/// Bytes that depend on their whole position, so that none is right in the wrong place.
bytes pattern(std::size_t size, std::uint64_t seed);

/// What the rig's kernel makes of `values`.
bytes scaled(bytes values, std::uint8_t factor, std::uint8_t addend);

testing::AssertionResult same(std::span<const std::uint8_t> actual,
                              std::span<const std::uint8_t> expected);

}  // namespace hostlink::test
