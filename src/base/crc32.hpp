// The CRC-32 of zip and gzip, which can be put together from pieces in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hostlink::detail {

std::uint32_t crc32_of(std::span<const std::byte> bytes);
std::uint32_t crc32_of(std::string_view bytes);

/// A piece's share of the CRC of a whole that has `bytes_after` more bytes after the piece. The
/// exclusive or of all the shares is the whole's CRC.
std::uint32_t crc32_share(std::span<const std::byte> piece, std::uint64_t bytes_after);
/// That share, from the piece's CRC.
std::uint32_t crc32_past(std::uint32_t crc, std::uint64_t bytes_after);

}  // namespace hostlink::detail
