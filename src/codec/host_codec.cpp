#include "codec/host_codec.hpp"

#include <array>
#include <cstring>
#include <utility>

#include "codec/groups.hpp"

namespace hostlink::detail::codec {
namespace {

template <class Split>
struct ranked_tile {
  ranked_tile(const block& of, unsigned tile) {
    std::array<std::uint32_t, exponents> tallies{};
    for (unsigned exponent = 0; exponent < exponents; ++exponent) {
      tallies[exponent] = tally(exponent, 0);
    }
    for (unsigned group = 0; group < tile_groups; ++group) {
      groups[group] = load_group<Split::bytes>(of.elements_of(tile), of.count_in(tile), group);
      for (unsigned index = 0; index < group_elements; ++index) {
        tallies[Split::exponent(groups[group].get(index))] += tally(0, 1);
      }
    }
    std::array<std::uint32_t, literal_rank> commonest{};
    for (unsigned exponent = 0; exponent < exponents; ++exponent) {
      ranks[exponent] = rank_of(tallies.data(), exponent);
      if (ranks[exponent] < literal_rank) commonest[ranks[exponent]] = tallies[exponent];
    }
    choice = choose<Split>(commonest.data(), of.count_in(tile));
  }

  void write(std::byte* tile) const {
    if (choice.raw) {
      std::memcpy(tile, groups.data(), choice.bytes);
      return;
    }
    value_at<tile_header>(tile) = choice.header;
    std::byte* tail = tile + Split::tail;
    std::memset(tail, 0, choice.bytes - Split::tail);
    tail_position at;
    for (unsigned group = 0; group < tile_groups; ++group) {
      const group_codes codes = codes_of<Split>(groups[group], ranks.data());
      write_planes<Split>(tile, group, groups[group], codes);
      write_tail<Split>(choice.header, at, groups[group], codes, ranks.data(),
                        [&](unsigned index, std::uint32_t bits) { word_at(tail, index) |= bits; });
      at.second += escapes_in(codes.first);
      at.third += escapes_in(codes.second);
      at.literals += escapes_in(codes.third);
    }
  }

  std::array<group_of<Split::bytes>, tile_groups> groups;
  std::array<std::uint8_t, exponents> ranks;
  tile_choice choice;
};

template <class Split>
void pack_tile(const block& into, unsigned tile, std::uint32_t& counter) {
  const ranked_tile<Split> ranked(into, tile);
  const std::uint32_t room = std::exchange(counter, counter - ranked.choice.bytes);
  const std::uint32_t entry = word_at(into.packed, tile) = entry_for(into, ranked.choice, room);
  if (entry != 0) ranked.write(tile_at(into, entry));
}

template <class Split>
void unpack_tile(const block& from, unsigned tile) {
  const std::uint32_t entry = word_at(from.packed, tile);
  const unsigned count = from.count_in(tile);
  if ((entry & raw_flag) != 0) {
    std::memcpy(from.elements_of(tile), tile_at(from, entry), count * Split::bytes);
    return;
  }
  std::array<unsigned, tiers> escaped{};
  const auto before = [&](unsigned tier, unsigned more) {
    return std::exchange(escaped[tier], escaped[tier] + more);
  };
  for (unsigned group = 0; group < parts_of(count, group_elements); ++group) {
    store_group<Split::bytes>(from.elements_of(tile), count, group,
                              read_group<Split>(tile_at(from, entry), group, before));
  }
}

bool is_short_tile(const block& of, unsigned tile) {
  unsigned groups = 0;
  for (unsigned group = 0; group < tile_groups; ++group) {
    groups += uses_last_bits(load_group<2>(of.elements_of(tile), of.count_in(tile), group)) ? 1 : 0;
  }
  return is_short_with(groups);
}

}  // namespace

void run_on_host(pass which, const block& each, std::uint32_t* counters) {
  if (which == pass::pack) std::memset(each.packed, 0, each.table_bytes());
  for (unsigned tile = 0; tile < each.tiles(); ++tile) {
    const auto is_short = [&] {
      return which == pass::unpack ? (word_at(each.packed, tile) & short_flag) != 0
                                   : is_short_tile(each, tile);
    };
    with_split(each.type, is_short, [&]<class Split>(Split) {
      if (which == pass::unpack) {
        unpack_tile<Split>(each, tile);
      } else if (which == pass::pack) {
        pack_tile<Split>(each, tile, counters[each.counter]);
      } else {
        counters[each.counter] += ranked_tile<Split>(each, tile).choice.bytes;
      }
    });
  }
}

std::uint32_t crc_on_host(const crc_piece& piece) {
  static const auto constants = [] {
    std::pair<crc_tables, std::array<std::uint32_t, crc_columns>> made{};
    for (unsigned at = 0; at < crc_columns; ++at) {
      made.first.fill(at);
      made.second[at] = column_factor(at);
    }
    return made;
  }();
  const auto& [tables, factors] = constants;
  std::uint32_t columns = 0;
  for (unsigned at = 0; at < crc_columns; ++at) {
    columns ^= crc32_product(crc_of_column(piece, at, tables), factors[at]);
  }
  return crc_of_piece(columns, piece.size);
}

}  // namespace hostlink::detail::codec
