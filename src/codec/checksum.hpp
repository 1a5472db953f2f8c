// The checksum that tells whether device memory has changed. It lives in memory alone.
//
// It is the sum of a hash of each 64-bit word with its place, so any threads can add their shares
// in any order. The hash is SplitMix64's. That is one to one, so a change to one word always shows.
// The 32 bits of a file's CRC are too few here: a program makes this check millions of times, and a
// change that it missed would be undone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "array/scalar.hpp"

namespace hostlink::detail::codec {

HOSTLINK_ANYWHERE constexpr std::uint64_t checksum_share(std::uint64_t word, std::uint64_t place) {
  std::uint64_t mixed = word + ((place + 1) * 0x9E3779B97F4A7C15);
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return mixed ^ (mixed >> 31);
}

/// The share of one word of `size` bytes with any alignment. Zeros fill the last word up.
HOSTLINK_ANYWHERE std::uint64_t checksum_share(const std::byte* bytes, std::size_t size,
                                               std::size_t place) {
  std::uint64_t word = 0;
  for (std::size_t at = 0; at < 8 && (place * 8) + at < size; ++at) {
    word |= static_cast<std::uint64_t>(bytes[(place * 8) + at]) << (8 * at);
  }
  return checksum_share(word, place);
}

inline std::uint64_t checksum_on_host(const std::byte* bytes, std::size_t size) {
  std::uint64_t sum = 0;
  for (std::size_t place = 0; place * 8 < size; ++place) sum += checksum_share(bytes, size, place);
  return sum;
}

}  // namespace hostlink::detail::codec
