#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "array/strided.hpp"
#include "memory/classify.hpp"
#include "staging/protocol.hpp"

namespace hostlink::detail {

/// One pair of ends in a transfer.
struct segment {
  std::byte* dst = nullptr;
  const std::byte* src = nullptr;
  /// Its size on the link, or in a slot.
  std::size_t bytes = 0;
  endpoint to{};
  endpoint from{};
  /// Null for contiguous bytes.
  std::shared_ptr<strided_layout> layout{};
  /// Where it begins in a staged transfer's packed bytes.
  std::size_t offset = 0;
  /// Between two devices, the destination's stands in for the host.
  bool host_converts = false;

  /// The file that it is read from, or null.
  [[nodiscard]] const array_file* file() const { return from.file; }

  /// For a segment with at least one end on the host.
  [[nodiscard]] direction way() const {
    if (!to.on_host()) return direction::upload;
    return from.on_host() ? direction::host_to_host : direction::download;
  }

  [[nodiscard]] bool between_devices() const {
    return to.kind == memory_kind::device && from.kind == to.kind && to.device != from.device;
  }

  [[nodiscard]] bool has_pageable_end() const {
    return to.kind == memory_kind::pageable || from.kind == memory_kind::pageable;
  }

  /// Where a pageable destination with no gaps is, or else an empty range.
  [[nodiscard]] address_range dense_pageable_dst() const {
    if (to.kind != memory_kind::pageable) return {};
    if (!layout) return address_range::of(dst, bytes);
    strided_layout ordered = *layout;
    reorder(ordered, side::dst);
    if (!is_packed(ordered, side::dst)) return {};
    return address_range::of(ordered.dst.base, contiguous_bytes(ordered, side::dst));
  }

  /// The end whose type the packed bytes have.
  [[nodiscard]] side packed_like() const {
    return from.on_host() == host_converts ? side::dst : side::src;
  }

  /// Whether the device's share of staging it is one contiguous copy.
  [[nodiscard]] bool plain_on_device() const {
    return !layout || (is_packed(*layout, from.on_host() ? side::dst : side::src) &&
                       (host_converts || !layout->convert.changes_bytes()));
  }

  /// `count` of the packed bytes, from `first` on. There must be a layout.
  [[nodiscard]] strided_part part(std::size_t first, std::size_t count) const {
    const std::size_t unit = unit_bytes(*layout, packed_like());
    return {*layout, first / unit, count / unit};
  }

  /// A part that passes through `slot` is moved in two halves: into the slot, and out of it.
  [[nodiscard]] strided_part into_slot(std::size_t first, std::size_t count,
                                       std::byte* slot) const {
    return through_buffer(part(first, count), side::dst, slot, packed_like() == side::dst);
  }
  [[nodiscard]] strided_part out_of_slot(std::size_t first, std::size_t count,
                                         std::byte* slot) const {
    return through_buffer(part(first, count), side::src, slot, packed_like() == side::src);
  }

  /// The half that a worker moves. From host to host that is the whole, and `slot` is null.
  [[nodiscard]] strided_part host_half(std::size_t first, std::size_t count,
                                       std::byte* slot) const {
    if (slot == nullptr) return part(first, count);
    return from.on_host() ? into_slot(first, count, slot) : out_of_slot(first, count, slot);
  }
};

using segment_list = std::vector<segment>;

/// Adds `next`, as part of the last segment if it continues that one at both ends.
inline void append(segment_list& segments, segment next) {
  segment* last = segments.empty() ? nullptr : &segments.back();
  if (last != nullptr && !last->layout && !next.layout && next.dst == last->dst + last->bytes &&
      next.src == last->src + last->bytes && next.to == last->to && next.from == last->from) {
    last->bytes += next.bytes;
  } else {
    segments.push_back(std::move(next));
  }
}

/// Gives each segment its place in the packed bytes, and returns their size.
inline std::size_t pack(segment_list& segments) {
  std::size_t total = 0;
  for (segment& each : segments) {
    each.offset = round_up(total, cache_line_bytes);
    total = each.offset + each.bytes;
  }
  return total;
}

/// Calls `visit(segment, first, count, at)` for each segment that has bytes among the packed
/// `bytes` from `offset` on: `count` of them, from `first` in the segment and from `at` in that
/// range.
template <class Visit>
void for_each_part(const segment_list& segments, std::size_t offset, std::size_t bytes,
                   const Visit& visit) {
  auto each = std::ranges::partition_point(
      segments, [&](const segment& s) { return s.offset + s.bytes <= offset; });
  for (; each != segments.end() && each->offset < offset + bytes; ++each) {
    const std::size_t begin = std::max(offset, each->offset);
    const std::size_t end = std::min(offset + bytes, each->offset + each->bytes);
    visit(*each, begin - each->offset, end - begin, begin - offset);
  }
}

}  // namespace hostlink::detail
