#include "array/strided.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <span>

namespace hostlink::detail {
namespace {

void copy_dim(strided_layout& to, int place, const strided_layout& from, int dim) {
  to.extents[place] = from.extents[dim];
  to.dst.strides[place] = from.dst.strides[dim];
  to.src.strides[place] = from.src.strides[dim];
}

/// Whether one step along `dim` follows on from that many bytes at each end.
bool follows_on(const strided_layout& layout, int dim, std::int64_t dst_bytes,
                std::int64_t src_bytes) {
  return layout.dst.strides[dim] == dst_bytes && layout.src.strides[dim] == src_bytes;
}

}  // namespace

std::size_t strided_layout::size() const {
  return std::accumulate(extents, extents + dims, run, std::multiplies());
}

std::size_t contiguous_bytes(const strided_layout& layout, side which) {
  const strided_layout::end& end = end_of(layout, which);
  auto bytes = static_cast<std::int64_t>(layout.run * unit_bytes(layout, which));
  for (int dim = layout.dims - 1; dim >= 0 && end.strides[dim] == bytes; --dim) {
    if (dim == layout.indexed_dim && end.index != nullptr) break;
    bytes *= layout.extents[dim];
  }
  return bytes;
}

void simplify(strided_layout& layout) {
  const bool any_index = layout.dst.index != nullptr || layout.src.index != nullptr;
  const int old_indexed = any_index ? layout.indexed_dim : strided_layout::none;
  layout.indexed_dim = strided_layout::none;
  int kept = 0;
  for (int dim = 0; dim < layout.dims; ++dim) {
    const std::int64_t extent = layout.extents[dim];
    const bool merges = kept > 0 && dim != old_indexed && kept - 1 != layout.indexed_dim &&
                        follows_on(layout, kept - 1, layout.dst.strides[dim] * extent,
                                   layout.src.strides[dim] * extent);
    const std::int64_t outer = merges ? layout.extents[--kept] : 1;
    if (dim == old_indexed) layout.indexed_dim = kept;
    copy_dim(layout, kept, layout, dim);
    layout.extents[kept++] *= outer;
  }
  layout.dims = kept;
  if (kept > 0 && kept - 1 != layout.indexed_dim &&
      follows_on(layout, kept - 1, layout.run * layout.convert.dst_bytes,
                 layout.run * layout.convert.src_bytes)) {
    layout.run *= layout.extents[--layout.dims];
  }
}

void reorder(strided_layout& layout, side leader) {
  strided_layout old = layout;
  const strided_layout::end& lead = end_of(old, leader);
  for (int dim = 0; dim < old.dims; ++dim) {
    if (lead.strides[dim] >= 0 || dim == old.indexed_dim) continue;
    layout.dst.base += old.dst.strides[dim] * (old.extents[dim] - 1);
    layout.src.base += old.src.strides[dim] * (old.extents[dim] - 1);
    old.dst.strides[dim] *= -1;
    old.src.strides[dim] *= -1;
  }
  std::array<int, strided_layout::max_dims> all{};
  const std::span order = std::span(all).first(old.dims);
  std::iota(order.begin(), order.end(), 0);
  // A broadcast dimension goes outermost, where it breaks no run.
  std::ranges::sort(order, std::greater(), [&](int dim) {
    return lead.strides[dim] == 0 ? std::numeric_limits<std::int64_t>::max()
                                  : std::abs(lead.strides[dim]);
  });
  for (int place = 0; place < old.dims; ++place) {
    copy_dim(layout, place, old, order[place]);
    if (order[place] == old.indexed_dim) layout.indexed_dim = place;
  }
  simplify(layout);
}

strided_part contiguous_part(void* dst, const void* src, std::size_t bytes) {
  return {{.dst = {static_cast<std::byte*>(dst)},
           .src = {static_cast<std::byte*>(const_cast<void*>(src))},
           .run = static_cast<std::int64_t>(bytes)},
          0,
          bytes};
}

std::size_t common_alignment(const strided_part& part) {
  const strided_layout& layout = part.layout;
  std::size_t bits = part.first | part.count | layout.run | address_of(layout.dst.base) |
                     address_of(layout.src.base);
  for (int dim = 0; dim < layout.dims; ++dim)
    bits |= layout.dst.strides[dim] | layout.src.strides[dim];
  return std::size_t{1} << std::countr_zero(bits);
}

strided_part through_buffer(strided_part part, side replaced, const std::byte* buffer,
                            bool converting) {
  strided_layout& layout = part.layout;
  if (!converting) {
    const std::size_t bytes = unit_bytes(layout, replaced == side::dst ? side::src : side::dst);
    layout.run *= static_cast<std::int64_t>(bytes);
    part.first *= bytes;
    part.count *= bytes;
    layout.convert = {};
  }
  const auto unit = static_cast<std::int64_t>(unit_bytes(layout, replaced));
  strided_layout::end& end = replaced == side::dst ? layout.dst : layout.src;
  end.base = strided_layout::moved(buffer, -static_cast<std::int64_t>(part.first) * unit);
  end.index = nullptr;
  std::int64_t stride = layout.run * unit;
  for (int dim = layout.dims - 1; dim >= 0; stride *= layout.extents[dim--])
    end.strides[dim] = stride;
  simplify(layout);
  return part;
}

run_walker::run_walker(const strided_part& part)
    : layout_(part.layout), left_(part.count), skip_(part.first % part.layout.run) {
  auto rest = static_cast<std::int64_t>(part.first) / layout_.run;
  for (int dim = layout_.dims - 1; dim >= 0; rest /= layout_.extents[dim--]) {
    at_[dim] = rest % layout_.extents[dim];
  }
}

bool run_walker::next(run_list& runs) {
  if (left_ == 0) return false;
  const auto run = static_cast<std::size_t>(layout_.run);
  const int inner = layout_.dims - 1;
  auto to = static_cast<std::int64_t>(skip_ * layout_.convert.dst_bytes);
  auto from = static_cast<std::int64_t>(skip_ * layout_.convert.src_bytes);
  for (int dim = 0; dim < inner; ++dim) {
    to += layout_.offset(layout_.dst, dim, at_[dim]);
    from += layout_.offset(layout_.src, dim, at_[dim]);
  }
  runs = {.dst = nullptr,
          .src = nullptr,
          .dst_step = 0,
          .src_step = 0,
          .dst_index = nullptr,
          .src_index = nullptr,
          .count = 1,
          .units = std::min(run - skip_, left_)};
  if (inner >= 0) {
    const auto enter = [&](const strided_layout::end& end, std::int64_t& offset,
                           const std::int64_t*& index) {
      if (inner == layout_.indexed_dim && end.index != nullptr) {
        index = end.index + at_[inner];
      } else {
        offset += at_[inner] * end.strides[inner];
      }
      return end.strides[inner];
    };
    runs.dst_step = enter(layout_.dst, to, runs.dst_index);
    runs.src_step = enter(layout_.src, from, runs.src_index);
    if (runs.units == run) runs.count = layout_.extents[inner] - at_[inner];
    if (runs.count * runs.units > left_) runs.count = static_cast<std::int64_t>(left_ / run);
    at_[inner] += runs.count;
    for (int dim = inner; dim > 0 && at_[dim] == layout_.extents[dim]; ++at_[--dim]) at_[dim] = 0;
  }
  runs.dst = strided_layout::moved(layout_.dst.base, to);
  runs.src = strided_layout::moved(layout_.src.base, from);
  left_ -= runs.count * runs.units;
  skip_ = 0;
  return true;
}

}  // namespace hostlink::detail
