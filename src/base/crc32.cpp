#include "base/crc32.hpp"

#include <isa-l/crc.h>

#include <array>
#include <bit>

#include "base/crc32_arithmetic.hpp"

namespace hostlink::detail {
namespace {

/// Entry n moves a CRC past 2^n bytes. zlib's `crc32_combine` does that too, but before 1.2.12 it
/// works these out in every call, which takes longer than the CRC of a piece.
constexpr auto byte_shifts = [] {
  std::array<std::uint32_t, 64> shifts{crc32_shift(1)};
  for (std::size_t at = 1; at < shifts.size(); ++at) {
    shifts[at] = crc32_product(shifts[at - 1], shifts[at - 1]);
  }
  return shifts;
}();

}  // namespace

std::uint32_t crc32_of(std::span<const std::byte> bytes) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t crc32_of(std::string_view bytes) { return crc32_of(std::as_bytes(std::span(bytes))); }

std::uint32_t crc32_share(std::span<const std::byte> piece, std::uint64_t bytes_after) {
  return crc32_past(crc32_of(piece), bytes_after);
}

std::uint32_t crc32_past(std::uint32_t crc, std::uint64_t bytes_after) {
  for (; bytes_after != 0; bytes_after &= bytes_after - 1) {
    crc = crc32_product(crc, byte_shifts[std::countr_zero(bytes_after)]);
  }
  return crc;
}

}  // namespace hostlink::detail
