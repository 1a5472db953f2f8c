#include "store/block_schedule.hpp"

#include <algorithm>

#include "array/geometry.hpp"

namespace hostlink::detail {
namespace {

/// Both ends of a copy to or from a window are aligned alike, up to this.
constexpr std::size_t copy_alignment = 256;

}  // namespace

void block_schedule::add(const array_ref& on_device, endpoint where, const held_array& held,
                         const array_ref& part, std::size_t first_element) {
  strided_layout layout = held_ == side::dst ? pair_up(part, on_device) : pair_up(on_device, part);
  reorder(layout, held_);
  std::byte* elements = held_ == side::dst ? layout.src.base : layout.dst.base;
  const bool in_place = layout.plain() && address_of(elements) % size_of(part.type()) == 0;
  const bool whole = part.size() == held.form.size();
  arrays_.push_back({elements, where, held.number,
                     in_place && whole ? nullptr : std::make_shared<const strided_layout>(layout)});

  const std::size_t end = first_element + part.size();
  for (std::size_t first = first_element - (first_element % codec::block_elements); first < end;
       first += codec::block_elements) {
    const std::size_t count =
        std::min<std::size_t>(codec::block_elements, held.form.size() - first);
    const std::size_t from = std::max(first, first_element);
    const std::size_t wanted = std::min(first + count, end) - from;
    const std::uint32_t bytes = held.packed() ? held.block_bytes[first / codec::block_elements] : 0;
    const std::size_t offset = rounds_.empty() ? 0 : rounds_.back().end;
    if (rounds_.empty() ||
        copy_alignment + offset + bytes - rounds_.back().begin > tuning::window_bytes) {
      rounds_.push_back({.first_block = blocks_.size(), .begin = offset});
    }
    blocks_.push_back({.array = arrays_.size() - 1,
                       .first_element = from - first_element,
                       .skipped = static_cast<std::uint32_t>(from - first),
                       .wanted = static_cast<std::uint32_t>(wanted),
                       .count = static_cast<std::uint32_t>(count),
                       .indirect = !in_place || wanted < count,
                       .bytes = bytes,
                       .offset = offset});
    ++rounds_.back().blocks;
    rounds_.back().end = offset + bytes;
  }
}

std::byte* block_schedule::place(std::byte* window, std::size_t index, std::size_t offset) const {
  return window + (offset - (rounds_[index].begin / copy_alignment * copy_alignment));
}

/// Between a device array and the workspace.
void block_schedule::move_elements(const scheduled_block& of, const workspace& space,
                                   stream_enqueuer& stream) const {
  const device_end& array = arrays_[of.array];
  const std::size_t units = bytes_of(array.type) / unit_bytes(*array.layout, held_);
  const strided_part part{*array.layout, of.first_element * units, of.wanted * units};
  const std::byte* wanted = space.elements() + (std::size_t{of.skipped} * bytes_of(array.type));
  const strided_part through = through_buffer(part, held_, wanted, true);
  held_ == side::dst ? stream.add(through, space.end(), array.where)
                     : stream.add(through, array.where, space.end());
  stream.flush();
}

void block_schedule::launch(codec::pass which, std::size_t index, std::byte* window,
                            std::uint32_t* counters, const workspace& space,
                            stream_enqueuer& stream) const {
  codec::block_list list{.blocks = {}, .counters = counters};
  const auto flush = [&] {
    if (list.size > 0) driver::get().run_codec(stream.stream(), which, list);
    list.size = 0;
  };
  const round& due = rounds_[index];
  for (std::size_t number = due.first_block; number < due.first_block + due.blocks; ++number) {
    const scheduled_block& each = blocks_[number];
    const device_end& array = arrays_[each.array];
    if (each.indirect && held_ == side::dst) move_elements(each, space, stream);
    list.blocks[list.size++] = {
        .elements = each.indirect ? space.elements()
                                  : array.elements + (each.first_element * bytes_of(array.type)),
        .packed = place(window, index, each.offset),
        .count = each.count,
        .type = array.type,
        .packed_bytes = each.bytes,
        .counter = static_cast<std::uint32_t>(number)};
    if (each.indirect || list.size == codec::block_list::capacity) flush();
    if (each.indirect && held_ == side::src) move_elements(each, space, stream);
  }
  flush();
}

}  // namespace hostlink::detail
