#include "support/values.hpp"

#include <algorithm>
#include <cstring>

namespace hostlink::test {

// These two touch only memory of their own, and a check of each access would take minutes.
[[gnu::no_sanitize("thread")]] bytes pattern(std::size_t size, std::uint64_t seed) {
  bytes values(size);
  for (std::size_t at = 0; at < size; at += sizeof seed) {
    std::uint64_t word = (at + 1 + (seed << 40)) * 0x9E3779B97F4A7C15;
    word = (word ^ (word >> 32)) * 0xD6E8FEB86659FD93;
    word ^= word >> 32;
    if (size - at >= sizeof word) {
      std::memcpy(&values[at], &word, sizeof word);
    } else {
      std::memcpy(&values[at], &word, size - at);
    }
  }
  return values;
}

[[gnu::no_sanitize("thread")]] bytes scaled(bytes values, std::uint8_t factor,
                                            std::uint8_t addend) {
  for (auto& each : values) each = (each * factor) + addend;
  return values;
}

testing::AssertionResult same(std::span<const std::uint8_t> actual,
                              std::span<const std::uint8_t> expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  if (std::equal(actual.data(), actual.data() + actual.size(), expected.data())) {
    return testing::AssertionSuccess();
  }
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  return testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size()
                                     << " is " << int{*got} << ", not " << int{*wanted};
}

}  // namespace hostlink::test
