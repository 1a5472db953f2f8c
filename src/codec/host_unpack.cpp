// The kernels follow each code through its tiers, and a CPU would mispredict that at every third
// element. Here each tier is expanded whole, the last one first, with no branch.
#include "codec/host_unpack.hpp"

#include <array>
#include <cstdint>
#include <cstring>

#include "codec/groups.hpp"

namespace hostlink::detail::codec {
namespace {

constexpr unsigned codes_in_byte = 4;

/// A tier's exponents. Expanding the tier before it reads a little past the last.
using tier_exponents = std::array<std::uint8_t, tile_elements + codes_in_byte>;

/// For one byte of codes: where each code's exponent is among the tier's three and, after one that
/// is unused, the next four of the following tier.
struct byte_of_codes {
  std::array<std::uint8_t, codes_in_byte> shifts;
  std::uint8_t escapes;
};

constexpr auto bytes_of_codes = [] {
  std::array<byte_of_codes, 256> all{};
  for (unsigned codes = 0; codes < all.size(); ++codes) {
    for (unsigned index = 0; index < codes_in_byte; ++index) {
      const unsigned code = (codes >> (2 * index)) & escape;
      all[codes].shifts[index] = 8 * (code == escape ? 4 + all[codes].escapes++ : code);
    }
  }
  return all;
}();

void expand(const std::byte* codes, unsigned count, std::uint32_t table,
            const std::uint8_t* following, std::uint8_t* exponents) {
  for (unsigned at = 0; at < count; at += codes_in_byte) {
    const byte_of_codes each = bytes_of_codes[static_cast<std::uint8_t>(*codes++)];
    std::uint32_t next = 0;
    std::memcpy(&next, following, sizeof(next));
    const std::uint64_t choices = table | (std::uint64_t{next} << 32);
    for (unsigned index = 0; index < codes_in_byte; ++index) {
      exponents[at + index] = static_cast<std::uint8_t>(choices >> each.shifts[index]);
    }
    following += each.escapes;
  }
}

template <class Element>
void unpack_coded(std::byte* tile, unsigned count, std::byte* elements) {
  using layout = tile_layout<sizeof(Element)>;
  const auto header = value_at<tile_header>(tile);
  const std::byte* tail = tile + layout::tail;
  tier_exponents one{};
  tier_exponents other{};
  unsigned literals = 0;
  for (unsigned word = 0; word < parts_of(header.third_codes, group_elements); ++word) {
    literals += escapes_in(word_at(tile + layout::tail + header.third_tier(), word));
  }
  std::memcpy(one.data(), tail + header.literals(), literals);
  expand(tail + header.third_tier(), header.third_codes, header.tables[2], one.data(),
         other.data());
  expand(tail, header.second_codes, header.tables[1], other.data(), one.data());
  expand(tile + layout::first_tier, tile_elements, header.tables[0], one.data(), other.data());

  std::array<Element, tile_elements> values;
  for (unsigned index = 0; index < tile_elements; ++index) {
    const auto fraction = static_cast<std::uint8_t>(tile[layout::fractions + index]);
    const auto upper = static_cast<std::uint16_t>(((fraction & 0x80) << 8) | (other[index] << 7) |
                                                  (fraction & 0x7F));
    values[index] = upper;
    if constexpr (sizeof(Element) == 4) {
      std::uint16_t lower = 0;
      std::memcpy(&lower, tile + layout::low_halves + (std::size_t{2} * index), sizeof(lower));
      values[index] = (values[index] << 16) | lower;
    }
  }
  std::memcpy(elements, values.data(), count * sizeof(Element));
}

}  // namespace

void unpack_tile_on_host(const block& from, unsigned tile, std::byte* elements) {
  const std::uint32_t entry = word_at(from.packed, tile);
  const unsigned count = from.count_in(tile);
  if ((entry & raw_flag) != 0) {
    std::memcpy(elements, tile_at(from, entry), std::size_t{count} * from.element_bytes);
  } else if (from.element_bytes == 2) {
    unpack_coded<std::uint16_t>(tile_at(from, entry), count, elements);
  } else {
    unpack_coded<std::uint32_t>(tile_at(from, entry), count, elements);
  }
}

}  // namespace hostlink::detail::codec
