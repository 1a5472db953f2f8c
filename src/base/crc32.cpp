#include "base/crc32.hpp"

#include <isa-l/crc.h>

#include <array>
#include <bit>

namespace hostlink::detail {
namespace {

/// Of two polynomials, modulo CRC-32's. The highest bit of each is its constant term.
constexpr std::uint32_t product_of(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t modulus = 0xEDB88320;
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b * (a >> 31);
    b = (b >> 1) ^ (modulus * (b & 1));
  }
  return product;
}

/// Entry n moves a CRC past 2^n bytes. zlib's `crc32_combine` does that too, but before 1.2.12 it
/// works these out in every call, which takes longer than the CRC of a piece.
constexpr auto byte_shifts = [] {
  std::array<std::uint32_t, 64> shifts{std::uint32_t{1} << (31 - 8)};
  for (std::size_t at = 1; at < shifts.size(); ++at) {
    shifts[at] = product_of(shifts[at - 1], shifts[at - 1]);
  }
  return shifts;
}();

}  // namespace

std::uint32_t crc32_of(std::span<const std::byte> bytes) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t crc32_of(std::string_view bytes) { return crc32_of(std::as_bytes(std::span(bytes))); }

std::uint32_t crc32_share(std::span<const std::byte> piece, std::uint64_t bytes_after) {
  std::uint32_t crc = crc32_of(piece);
  for (; bytes_after != 0; bytes_after &= bytes_after - 1) {
    crc = product_of(crc, byte_shifts[std::countr_zero(bytes_after)]);
  }
  return crc;
}

}  // namespace hostlink::detail
