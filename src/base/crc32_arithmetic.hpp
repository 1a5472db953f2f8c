// Polynomials modulo CRC-32's. The highest bit of each is its constant term.
#pragma once

#include <cstdint>

#include "base/anywhere.hpp"

namespace hostlink::detail {

HOSTLINK_ANYWHERE constexpr std::uint32_t crc32_product(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t modulus = 0xEDB88320;
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b * (a >> 31);
    b = (b >> 1) ^ (modulus * (b & 1));
  }
  return product;
}

/// The factor that moves a CRC past so many bytes. It repeats every 2^32 - 1 bytes, so that of
/// `~bytes` moves a CRC back.
HOSTLINK_ANYWHERE constexpr std::uint32_t crc32_shift(std::uint32_t bytes) {
  std::uint32_t factor = std::uint32_t{1} << 31;
  for (std::uint32_t power = factor >> 8; bytes != 0; bytes >>= 1) {
    if ((bytes & 1) != 0) factor = crc32_product(factor, power);
    power = crc32_product(power, power);
  }
  return factor;
}

}  // namespace hostlink::detail
