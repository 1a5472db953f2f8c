#include "plan/file_copy.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "array/array_file.hpp"
#include "array/copy_loops.hpp"
#include "array/host_copy.hpp"

namespace hostlink::detail {
namespace {

std::uint64_t file_offset(const segment& of) { return array_file::offset_of(of.src); }

std::span<std::byte> scratch() {
  thread_local std::vector<std::byte> buffer(tuning::file_scratch_bytes);
  return buffer;
}

/// How many units in a row lie so close together in the source that one read should serve them.
std::size_t dense_units(const strided_layout& layout) {
  std::int64_t units = layout.run;
  std::int64_t reach = layout.run * layout.convert.src_bytes;
  for (int dim = layout.dims - 1; dim >= 0; --dim) {
    const std::int64_t gap = layout.src.strides[dim] - reach;
    if (dim == layout.indexed_dim && layout.src.index != nullptr) break;
    if (gap < 0 || std::cmp_greater_equal(gap, tuning::bridged_gap_bytes)) break;
    reach += layout.src.strides[dim] * (layout.extents[dim] - 1);
    units *= layout.extents[dim];
  }
  return static_cast<std::size_t>(units);
}

/// Copies a part whose source is in `file`.
void read_part(const array_file& file, const strided_part& part) {
  const strided_layout& layout = part.layout;
  const std::size_t dense = dense_units(layout);
  const auto run = static_cast<std::size_t>(layout.run);
  strided_part some = part;
  for (const std::size_t end = part.first + part.count; some.first < end;
       some.first += some.count) {
    const auto [dst, src] = layout.locate(some.first);
    const auto reach = [&, begin = src] {
      return static_cast<std::size_t>(layout.locate(some.first + some.count - 1).src - begin) +
             layout.convert.src_bytes;
    };
    some.count = std::min(end - some.first, dense - (some.first % dense));
    if (!layout.convert.changes_bytes() && some.count <= run - (some.first % run)) {
      file.read(array_file::offset_of(src), {dst, some.count});
      continue;
    }
    while (reach() > scratch().size()) some.count /= 2;
    file.read(array_file::offset_of(src), scratch().first(reach()));
    some.layout.src.base = strided_layout::moved(scratch().data(), layout.src.base - src);
    copy_on_host(some);
  }
}

/// Whether a slot holds the segment's bytes just as the file does.
bool mirrors_file(const segment& of) {
  if (!of.layout) return true;
  // No slot may end inside an element that the device converts.
  return !of.host_converts && is_packed(*of.layout, side::src) &&
         (!of.layout->convert.changes_bytes() ||
          file_offset(of) % unit_bytes(*of.layout, side::src) == 0);
}

}  // namespace

file_copy::file_copy(direction way, segment_list& segments, const plan_context& context) {
  std::ranges::sort(segments, [](const segment& a, const segment& b) {
    if (a.file() != b.file()) return std::less()(a.file(), b.file());
    return file_offset(a) < file_offset(b);
  });
  std::uint64_t previous_end = 0;
  for (segment& each : segments) {
    if (way == direction::upload && mirrors_file(each)) {
      // Two segments cannot share packed bytes, as the same entry given twice would.
      add_whole_blocks(each, file_offset(each) >= previous_end);
      previous_end = file_offset(each) + each.bytes;
    } else {
      add_exactly(each);
    }
  }
  demotes_tail_ = way == direction::upload && context.waits && context.may_demote(packed_bytes_);
}

// The packed bytes mirror the file's blocks, so every piece is aligned for a direct read.
void file_copy::add_whole_blocks(segment& each, bool may_join) {
  const std::uint64_t begin = file_offset(each);
  const std::uint64_t first_block = begin - (begin % array_file::block_bytes);
  const auto continues = [&](const segment& last) {
    return !last.layout && last.file() == each.file() &&
           first_block <= file_offset(last) + last.bytes;
  };
  if (!may_join || extents_.empty() || !continues(extents_.back())) {
    extents_.push_back({.src = array_file::address_at(first_block),
                        .from = each.from,
                        .offset = round_up(packed_bytes_, array_file::block_bytes)});
  }
  segment& extent = extents_.back();
  each.offset = extent.offset + (begin - file_offset(extent));
  extent.bytes = round_up(each.offset + each.bytes - extent.offset, array_file::block_bytes);
  packed_bytes_ = extent.offset + extent.bytes;
}

void file_copy::add_exactly(segment& each) {
  each.offset = round_up(packed_bytes_, cache_line_bytes);
  extents_.push_back(each);
  packed_bytes_ = each.offset + each.bytes;
}

void file_copy::run(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    std::byte* packed = slot != nullptr ? slot + at : nullptr;
    if (of.layout) {
      read_part(*of.file(), of.host_half(first, count, packed));
    } else {
      of.file()->read(file_offset(of) + first,
                      {packed != nullptr ? packed : of.dst + first, count});
    }
  };
  for_each_part(extents_, offset, bytes, copy_part);
  if (demotes_tail_ && packed_bytes_ - offset <= tuning::demoted_tail_bytes) demote({slot, bytes});
}

std::size_t file_copy::max_piece_bytes() const {
  const segment& largest = *std::ranges::max_element(extents_, {}, &segment::bytes);
  const bool on_disk = largest.file()->reads_directly(file_offset(largest) + (largest.bytes / 2));
  return on_disk ? tuning::disk_piece_bytes : tuning::cached_piece_bytes;
}

}  // namespace hostlink::detail
