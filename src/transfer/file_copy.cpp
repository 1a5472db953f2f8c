#include "transfer/file_copy.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "array/storage.hpp"

namespace hostlink::detail {
namespace {

std::uint64_t file_offset(const segment& of) {
  return storage::offset_of(of.to.file != nullptr ? of.dst : of.src);
}

std::span<std::byte> scratch() {
  thread_local std::vector<std::byte> buffer(tuning::file_scratch_bytes);
  return buffer;
}

/// Where the packed byte at `position` is in the source, from the layout's `src`.
std::size_t source_offset(const strided_layout& layout, std::size_t position) {
  auto index = static_cast<std::int64_t>(position) / layout.run;
  auto offset = static_cast<std::int64_t>(position) % layout.run;
  for (int dim = layout.dims - 1; dim >= 0; --dim) {
    offset += (index % layout.extents[dim]) * layout.src_strides[dim];
    index /= layout.extents[dim];
  }
  return static_cast<std::size_t>(offset);
}

/// How many packed bytes in a row lie so close together in the source that one read should serve.
std::size_t dense_bytes(const strided_layout& layout) {
  std::int64_t packed = layout.run;
  std::int64_t reach = layout.run;
  for (int dim = layout.dims - 1; dim >= 0; --dim) {
    const std::int64_t gap = layout.src_strides[dim] - reach;
    if (gap < 0 || std::cmp_greater_equal(gap, tuning::bridged_gap_bytes)) break;
    reach += layout.src_strides[dim] * (layout.extents[dim] - 1);
    packed *= layout.extents[dim];
  }
  return static_cast<std::size_t>(packed);
}

/// Reads `part` of a layout whose source is in `file`.
void read_strided(const storage& file, strided_layout layout, const strided_part& part) {
  const std::uint64_t origin = storage::offset_of(layout.src);
  const std::size_t dense = dense_bytes(layout);
  for (std::size_t done = 0, bytes = 0; done < part.bytes; done += bytes) {
    const std::size_t first = part.first + done;
    const std::size_t begin = source_offset(layout, first);
    const auto reach = [&] { return source_offset(layout, first + bytes - 1) + 1 - begin; };
    std::byte* packed = part.packed_dst != nullptr ? part.packed_dst + done : nullptr;
    bytes = std::min(part.bytes - done, dense - (first % dense));
    if (packed != nullptr && reach() == bytes) {
      file.read(origin + begin, {packed, bytes});
      continue;
    }
    while (reach() > scratch().size()) bytes /= 2;
    file.read(origin + begin, scratch().first(reach()));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only what lies in the buffer is reached.
    layout.src = reinterpret_cast<const std::byte*>(address_of(scratch().data()) - begin);
    copy_strided(layout, {first, bytes, packed});
  }
}

/// Writes `part` of a layout whose destination is in `file`, and has no gaps.
void write_strided(const storage& file, const strided_layout& layout, const strided_part& part) {
  for (std::size_t done = 0; done < part.bytes; done += scratch().size()) {
    const std::span buffer = scratch().first(std::min(scratch().size(), part.bytes - done));
    copy_strided(layout, {part.first + done, buffer.size(), buffer.data()});
    file.write(storage::offset_of(layout.dst) + part.first + done, buffer);
  }
}

}  // namespace

file_copy::file_copy(direction way, segment_list& segments) {
  std::ranges::stable_sort(segments, [](const segment& a, const segment& b) {
    if (a.file() != b.file()) return std::less()(a.file(), b.file());
    return file_offset(a) < file_offset(b);
  });
  std::uint64_t previous_end = 0;
  for (segment& each : segments) {
    if (way != direction::upload) {
      add_exactly(each, way == direction::download);
    } else if (!each.layout || each.layout->packed(each.layout->src_strides)) {
      // Two segments cannot share packed bytes, as the same entry given twice would.
      add_whole_blocks(each, file_offset(each) >= previous_end);
      previous_end = file_offset(each) + each.bytes;
    } else {
      add_exactly(each, false);
    }
  }
}

// The packed bytes mirror the file's blocks, so every piece is aligned for a direct read.
void file_copy::add_whole_blocks(segment& each, bool may_join) {
  const std::uint64_t begin = file_offset(each);
  const std::uint64_t first_block = begin - (begin % storage::block_bytes);
  const auto continues = [&](const segment& last) {
    return !last.layout && last.file() == each.file() &&
           first_block <= file_offset(last) + last.bytes;
  };
  if (!may_join || extents_.empty() || !continues(extents_.back())) {
    extents_.push_back({.src = storage::address_at(first_block),
                        .from = each.from,
                        .offset = round_up(packed_bytes_, storage::block_bytes)});
  }
  segment& extent = extents_.back();
  each.offset = extent.offset + (begin - file_offset(extent));
  extent.bytes = round_up(each.offset + each.bytes - extent.offset, storage::block_bytes);
  packed_bytes_ = extent.offset + extent.bytes;
}

void file_copy::add_exactly(segment& each, bool may_join) {
  segment* last = extents_.empty() ? nullptr : &extents_.back();
  if (may_join && last != nullptr && last->file() == each.file() &&
      file_offset(*last) + last->bytes == file_offset(each)) {
    each.offset = packed_bytes_;
    last->bytes += each.bytes;
  } else {
    each.offset = round_up(packed_bytes_, cache_line_bytes);
    extents_.push_back(each);
    if (may_join) extents_.back().layout = nullptr;  // The device has packed it.
  }
  packed_bytes_ = each.offset + each.bytes;
}

void file_copy::run(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    std::byte* packed = slot != nullptr ? slot + at : nullptr;
    const storage& file = *of.file();
    const bool reading = of.from.file != nullptr;
    if (of.layout) {
      reading ? read_strided(file, *of.layout, {first, count, packed})
              : write_strided(file, *of.layout, {first, count});
    } else if (reading) {
      file.read(file_offset(of) + first, {packed != nullptr ? packed : of.dst + first, count});
    } else {
      file.write(file_offset(of) + first, {packed != nullptr ? packed : of.src + first, count});
    }
  };
  for_each_part(extents_, offset, bytes, copy_part);
}

std::size_t file_copy::max_piece_bytes() const {
  const segment& largest = *std::ranges::max_element(extents_, {}, &segment::bytes);
  const bool on_disk = largest.file()->reads_directly(file_offset(largest) + (largest.bytes / 2));
  return on_disk ? tuning::disk_piece_bytes : tuning::max_piece_bytes;
}

}  // namespace hostlink::detail
