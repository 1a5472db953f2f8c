// Bringing one part of a planned row, for the kernel and the host alike.
//
// A `Team` has `rank()`, `size()`, `sync()` and the atomic `add`, and also:
//   stage():                  `row_part_bytes` of aligned memory that its threads share
//   copy(dst, src, bytes):    its threads' shares of a copy
//   once(action):             the `tile_move` that one of its threads makes, for all of them
//   for_groups(action):       `action(group, before)` for each group of a tile, as `read_group`
//   asks
#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/groups.hpp"
#include "codec/row_work.hpp"

namespace hostlink::detail::codec {

struct tile_move {
  const std::byte* from;
  /// Its room in the slot that its row was admitted to, if any.
  std::byte* kept_at;
  std::uint32_t entry;
};

template <class Team>
class row_fetcher {
 public:
  HOSTLINK_ANYWHERE row_fetcher(const row_work& work, row_origin origin, std::uint32_t request,
                                Team& team)
      : work_(work),
        origin_(origin),
        request_(request),
        task_(work.tasks[request]),
        slot_(work.pool.slots + (task_.slot * work.pool.slot_bytes)),
        team_(team) {}

  HOSTLINK_ANYWHERE void fetch(std::size_t part) {
    if (task_.action == row_action::poison && part == 0) {
      std::byte* row = work_.place_of(request_, task_.row);
      for (std::size_t at = team_.rank(); at < work_.row_bytes; at += team_.size()) {
        row[at] = std::byte{0xFF};
      }
    }
    if (task_.action < row_action::pass) return;
    origin_.blocks == nullptr ? fetch_raw(part) : fetch_tile(part);
    team_.sync();  // The next part may have the stage.
  }

  /// Fills that part of an admitted row's slot, and no more. It needs no stage and no `sync`.
  HOSTLINK_ANYWHERE void prefetch(std::size_t part) {
    if (origin_.blocks == nullptr) {
      const std::size_t offset = part * row_part_bytes;
      const unsigned bytes = raw_bytes_from(offset);
      if (offset + bytes > work_.pool.slot_bytes) return;
      team_.copy(slot_ + offset, origin_.values + (task_.row * work_.row_bytes) + offset, bytes);
    } else if (start_of(part) < static_cast<std::int64_t>(elements())) {
      const tile_move move = team_.once([&] { return find_tile(part); });
      if (move.kept_at != nullptr) team_.copy(move.kept_at, move.from, tile_bytes(move.entry));
    }
  }

 private:
  [[nodiscard]] HOSTLINK_ANYWHERE std::size_t elements() const {
    return work_.row_bytes / bytes_of(work_.type);
  }
  /// The row's element at which its tile `part` begins. The first may begin before the row.
  [[nodiscard]] HOSTLINK_ANYWHERE std::int64_t start_of(std::size_t part) const {
    return static_cast<std::int64_t>(part * tile_elements) -
           static_cast<std::int64_t>(task_.row * elements() % tile_elements);
  }
  [[nodiscard]] HOSTLINK_ANYWHERE unsigned raw_bytes_from(std::size_t offset) const {
    const std::size_t left = work_.row_bytes - offset;
    return static_cast<unsigned>(left < row_part_bytes ? left : row_part_bytes);
  }

  /// Gives `action` where the row goes, for this request and each later one for the same row.
  template <class Action>
  HOSTLINK_ANYWHERE void for_each_place(const Action& action) const {
    for (std::uint32_t each = request_ + 1; each != 0; each = work_.tasks[each - 1].next) {
      action(work_.place_of(each - 1, task_.row));
    }
  }

  HOSTLINK_ANYWHERE void fetch_raw(std::size_t part) {
    const std::size_t offset = part * row_part_bytes;
    const unsigned bytes = raw_bytes_from(offset);
    const bool has_room = offset + bytes <= work_.pool.slot_bytes;
    const std::byte* row = work_.is_fetched_by_host
                               ? work_.place_of(request_, task_.row)
                               : origin_.values + (task_.row * work_.row_bytes);
    if (task_.action == row_action::hit && has_room) row = slot_;
    team_.copy(team_.stage(), row + offset, bytes);
    team_.sync();
    if (task_.action == row_action::admit && has_room) {
      team_.copy(slot_ + offset, team_.stage(), bytes);
    }
    for_each_place([&](std::byte* place) {
      if (place != row) team_.copy(place + offset, team_.stage(), bytes);
    });
  }

  /// `part` counts from the row's first tile.
  [[nodiscard]] HOSTLINK_ANYWHERE tile_move find_tile(std::size_t part) const {
    const std::size_t tile = (task_.row * elements() / tile_elements) + part;
    const auto held = [&]() -> held_tile& {
      return value_at<held_tile>(slot_, static_cast<unsigned>(part));
    };
    if (task_.action == row_action::hit && held().offset != 0) {
      return {slot_ + held().offset, nullptr, held().entry};
    }
    std::byte* packed = origin_.values + origin_.blocks[tile / block_tiles];
    const std::uint32_t entry = word_at(packed, tile % block_tiles);
    if (task_.action != row_action::admit) return {packed + tile_offset(entry), nullptr, entry};
    const std::size_t offset =
        slot_table_bytes(elements()) + Team::add(&work_.pool.filled[task_.slot], tile_bytes(entry));
    const bool fits = offset + tile_bytes(entry) <= work_.pool.slot_bytes;
    held() = {fits ? static_cast<std::uint32_t>(offset) : 0, entry};
    return {packed + tile_offset(entry), fits ? slot_ + offset : nullptr, entry};
  }

  HOSTLINK_ANYWHERE void fetch_tile(std::size_t part) {
    const std::int64_t start = start_of(part);
    if (start >= static_cast<std::int64_t>(elements())) return;
    const tile_move move = team_.once([&] { return find_tile(part); });
    team_.copy(team_.stage(), move.from, tile_bytes(move.entry));
    team_.sync();
    if (move.kept_at != nullptr) team_.copy(move.kept_at, team_.stage(), tile_bytes(move.entry));
    with_split(
        work_.type, [&] { return (move.entry & short_flag) != 0; },
        [&](auto split) { unpack<decltype(split)>(move.entry, start); });
  }

  /// The tile's first element is the row's element `start`, which may lie before the row.
  template <class Split>
  HOSTLINK_ANYWHERE void unpack(std::uint32_t entry, std::int64_t start) {
    team_.for_groups([&](unsigned group, const auto& before) {
      const group_of<Split::bytes> values =
          (entry & raw_flag) != 0
              ? load_group<Split::bytes>(team_.stage(), tile_bytes(entry) / Split::bytes, group)
              : read_group<Split>(team_.stage(), group, before);
      const std::int64_t at = start + (std::int64_t{group} * group_elements);
      for_each_place([&](std::byte* row) { store_within<Split::bytes>(row, at, values); });
    });
  }

  template <unsigned Bytes>
  HOSTLINK_ANYWHERE void store_within(std::byte* row, std::int64_t at,
                                      const group_of<Bytes>& values) const {
    const auto count = static_cast<std::int64_t>(work_.row_bytes / Bytes);
    if (at >= 0 && at + group_elements <= count) {
      store_group<Bytes>(row + (at * Bytes), group_elements, 0, values);
      return;
    }
    HOSTLINK_UNROLLED
    for (unsigned index = 0; index < group_elements; ++index) {
      if (at + index < 0 || at + index >= count) continue;
      value_at<element_bits<Bytes>>(row + ((at + index) * Bytes)) = values.get(index);
    }
  }

  const row_work& work_;
  row_origin origin_;
  std::uint32_t request_;
  row_task task_;
  std::byte* slot_;
  Team& team_;
};

/// Brings every `step`th part of a batch's rows, from the part `first` on.
template <class Team>
HOSTLINK_ANYWHERE void fetch_rows(const row_work& work, row_origin origin, std::size_t first,
                                  std::size_t step, Team& team) {
  const std::size_t parts = parts_of_row(work, origin.blocks != nullptr);
  for (std::size_t at = first; at < parts * work.requests; at += step) {
    row_fetcher<Team>(work, origin, static_cast<std::uint32_t>(at / parts), team).fetch(at % parts);
  }
}

/// As `fetch_rows`, for the rows that a prefetch has admitted.
template <class Team>
HOSTLINK_ANYWHERE void prefetch_rows(const row_work& work, row_origin origin, std::size_t first,
                                     std::size_t step, Team& team) {
  const std::size_t parts = parts_of_row(work, origin.blocks != nullptr);
  for (std::uint32_t request = 0; request < work.requests; ++request) {
    if (work.tasks[request].action != row_action::admit) continue;
    for (; first < parts; first += step) {
      row_fetcher<Team>(work, origin, request, team).prefetch(first);
    }
    first -= parts;
  }
}

}  // namespace hostlink::detail::codec
