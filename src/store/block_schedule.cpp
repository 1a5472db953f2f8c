#include "store/block_schedule.hpp"

#include <algorithm>

#include "array/geometry.hpp"

namespace hostlink::detail {
namespace {

/// Both ends of a copy to or from a window are aligned alike, up to this.
constexpr std::size_t copy_alignment = 256;

}  // namespace

void block_schedule::add(const array_ref& on_device, endpoint where, const held_array& held) {
  strided_layout layout =
      held_ == side::dst ? pair_up(held.form, on_device) : pair_up(on_device, held.form);
  reorder(layout, held_);
  std::byte* elements = held_ == side::dst ? layout.src.base : layout.dst.base;
  const auto element_bytes = static_cast<std::uint32_t>(size_of(held.form.type()));
  const bool in_place = layout.plain() && address_of(elements) % element_bytes == 0;
  arrays_.push_back({elements, where, element_bytes,
                     in_place ? nullptr : std::make_shared<const strided_layout>(layout)});

  for (std::size_t first = 0; first < held.form.size(); first += codec::block_elements) {
    const std::size_t count =
        std::min<std::size_t>(codec::block_elements, held.form.size() - first);
    const std::uint32_t bytes = held.packed() ? held.block_bytes[first / codec::block_elements] : 0;
    const std::size_t offset = rounds_.empty() ? 0 : rounds_.back().end;
    if (rounds_.empty() ||
        copy_alignment + offset + bytes - rounds_.back().begin > tuning::window_bytes) {
      rounds_.push_back({.first_block = blocks_.size(), .begin = offset});
    }
    blocks_.push_back(
        {arrays_.size() - 1, first, static_cast<std::uint32_t>(count), bytes, offset});
    ++rounds_.back().blocks;
    rounds_.back().end = offset + bytes;
  }
}

std::byte* block_schedule::place(std::byte* window, std::size_t index, std::size_t offset) const {
  return window + (offset - (rounds_[index].begin / copy_alignment * copy_alignment));
}

/// Between a strided array and the workspace.
void block_schedule::move_elements(const scheduled_block& of, const workspace& space,
                                   stream_enqueuer& stream) const {
  const device_end& array = arrays_[of.array];
  const std::size_t units = array.element_bytes / unit_bytes(*array.layout, held_);
  const strided_part part{*array.layout, of.first_element * units, of.count * units};
  const strided_part through = through_buffer(part, held_, space.elements(), true);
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
    if (array.layout && held_ == side::dst) move_elements(each, space, stream);
    list.blocks[list.size++] = {
        .elements = array.layout ? space.elements()
                                 : array.elements + (each.first_element * array.element_bytes),
        .packed = place(window, index, each.offset),
        .count = each.count,
        .element_bytes = array.element_bytes,
        .packed_bytes = each.bytes,
        .counter = static_cast<std::uint32_t>(number)};
    if (array.layout || list.size == codec::block_list::capacity) flush();
    if (array.layout && held_ == side::src) move_elements(each, space, stream);
  }
  flush();
}

}  // namespace hostlink::detail
