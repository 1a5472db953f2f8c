// The CRC-32 of device memory, as the kernel and the emulated device compute it.
//
// A piece is cut into rows, and each thread takes one column of 16 bytes, so that its neighbours
// read the memory beside its own. The tables carry a thread's CRC from one row to the same place in
// the next. The columns' CRCs add up to the piece's.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/crc32_arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): for the kernel.
namespace hostlink::detail::codec {

inline constexpr unsigned crc_columns = 256;
inline constexpr unsigned crc_column_bytes = 16;
inline constexpr unsigned crc_row_bytes = crc_columns * crc_column_bytes;

struct crc_piece {
  const std::byte* bytes = nullptr;  ///< Aligned to a column.
  std::uint32_t size = 0;
  std::uint32_t crc = 0;  ///< The result.
};

/// For each place in a column, what each value of a byte there is worth one row on.
struct crc_tables {
  /// Fills the entries for one value.
  HOSTLINK_ANYWHERE void fill(unsigned value) {
    constexpr std::uint32_t last = crc32_shift(crc_row_bytes - crc_column_bytes + 1);
    constexpr std::uint32_t one_byte = crc32_shift(1);
    std::uint32_t worth = crc32_product(value, last);
    for (unsigned place = crc_column_bytes; place-- > 0; worth = crc32_product(one_byte, worth)) {
      entries[place][value] = worth;
    }
  }

  std::uint32_t entries[crc_column_bytes][256];
};

struct [[gnu::may_alias]] alignas(crc_column_bytes) crc_cell {
  std::uint32_t words[crc_column_bytes / 4];
};

/// Zeros fill the last row up.
HOSTLINK_ANYWHERE crc_cell cell_at(const crc_piece& piece, unsigned offset) {
  if (offset + crc_column_bytes <= piece.size) {
    return *reinterpret_cast<const crc_cell*>(piece.bytes + offset);
  }
  crc_cell cell{};
  for (unsigned at = 0; at < crc_column_bytes; ++at) {
    const auto value = offset + at < piece.size ? piece.bytes[offset + at] : std::byte{0};
    cell.words[at / 4] |= static_cast<std::uint32_t>(value) << (8 * (at % 4));
  }
  return cell;
}

/// What moves a column's CRC back to the start of its row.
HOSTLINK_ANYWHERE constexpr std::uint32_t column_factor(unsigned column) {
  return crc32_shift(~(column * crc_column_bytes));
}

/// A column's CRC as of its own place in the row after the last.
HOSTLINK_ANYWHERE std::uint32_t crc_of_column(const crc_piece& piece, unsigned column,
                                              const crc_tables& tables) {
  std::uint32_t crc = column == 0 ? ~std::uint32_t{0} : 0;
  for (unsigned row = 0; row < piece.size; row += crc_row_bytes) {
    crc_cell cell = cell_at(piece, row + (column * crc_column_bytes));
    cell.words[0] ^= crc;
    crc = 0;
    for (unsigned at = 0; at < crc_column_bytes; ++at) {
      crc ^= tables.entries[at][(cell.words[at / 4] >> (8 * (at % 4))) & 0xFF];
    }
  }
  return crc;
}

/// From the exclusive or of the columns' CRCs, each times its factor.
HOSTLINK_ANYWHERE std::uint32_t crc_of_piece(std::uint32_t columns, std::uint32_t size) {
  const std::uint32_t zeros = (crc_row_bytes - (size % crc_row_bytes)) % crc_row_bytes;
  return ~(zeros == 0 ? columns : crc32_product(columns, crc32_shift(~zeros)));
}

}  // namespace hostlink::detail::codec
// NOLINTEND(modernize-avoid-c-arrays)
