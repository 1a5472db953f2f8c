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

/// One element's field of a plane.
template <unsigned Bits>
std::uint32_t field_at(const std::byte* plane, unsigned index) {
  if constexpr (Bits == 0) {
    return 0;
  } else if constexpr (Bits >= 8) {
    element_bits<Bits / 8> field = 0;
    std::memcpy(&field, plane + (index * sizeof(field)), sizeof(field));
    return field;
  } else {
    constexpr unsigned in_byte = 8 / Bits;
    return (static_cast<unsigned>(plane[index / in_byte]) >> (index % in_byte * Bits)) &
           fields<Bits>::mask;
  }
}

template <class Split>
void unpack_coded(std::byte* tile, unsigned count, std::byte* elements) {
  const auto header = value_at<tile_header>(tile);
  const std::byte* tail = tile + Split::tail;
  tier_exponents one{};
  tier_exponents other{};
  unsigned literals = 0;
  for (unsigned word = 0; word < parts_of(header.third_codes, group_elements); ++word) {
    literals += escapes_in(word_at(tile + Split::tail + header.third_tier(), word));
  }
  std::memcpy(one.data(), tail + header.literals(), literals);
  expand(tail + header.third_tier(), header.third_codes, header.tables[2], one.data(),
         other.data());
  expand(tail, header.second_codes, header.tables[1], other.data(), one.data());
  expand(tile + Split::first_tier, tile_elements, header.tables[0], one.data(), other.data());

  std::array<element_bits<Split::bytes>, tile_elements> values;
  for (unsigned index = 0; index < tile_elements; ++index) {
    const std::uint32_t rest =
        field_at<Split::first_bits>(tile + Split::first_plane, index) |
        (field_at<Split::second_bits>(tile + Split::second_plane, index) << Split::first_bits) |
        (field_at<Split::third_bits>(tile + Split::third_plane, index)
         << group_rest<Split>::third_shift);
    values[index] = Split::join(other[index], rest);
  }
  std::memcpy(elements, values.data(), std::size_t{count} * Split::bytes);
}

}  // namespace

void unpack_tile_on_host(const block& from, unsigned tile, std::byte* elements) {
  const std::uint32_t entry = word_at(from.packed, tile);
  const unsigned count = from.count_in(tile);
  if ((entry & raw_flag) != 0) {
    std::memcpy(elements, tile_at(from, entry), std::size_t{count} * bytes_of(from.type));
    return;
  }
  with_split(
      from.type, [&] { return (entry & short_flag) != 0; },
      [&]<class Split>(Split) { unpack_coded<Split>(tile_at(from, entry), count, elements); });
}

}  // namespace hostlink::detail::codec
