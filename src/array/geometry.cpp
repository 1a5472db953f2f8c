#include "array/geometry.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace hostlink::detail {
namespace {

/// The array's hull as an offset from `data()` and a size, leaving out every axis whose stride is
/// a multiple of `period`, if that is not 0.
std::pair<std::int64_t, std::int64_t> reach_of(const array_ref& array, std::int64_t period = 0) {
  std::int64_t low = 0;
  auto high = static_cast<std::int64_t>(size_of(array.type()));
  for (std::size_t axis = 0; axis < array.shape().size(); ++axis) {
    const std::int64_t stride = array.strides()[axis];
    if (period != 0 && stride % period == 0) continue;
    (stride < 0 ? low : high) += stride * (array.shape()[axis] - 1);
  }
  return {low, high - low};
}

/// Whether, in every `period` bytes, each array keeps to a part of its own.
bool apart_within(std::int64_t period, const array_ref& a, const array_ref& b) {
  const auto [a_low, a_size] = reach_of(a, period);
  const auto [b_low, b_size] = reach_of(b, period);
  const auto distance =
      static_cast<std::int64_t>((address_of(b.data()) + b_low) - (address_of(a.data()) + a_low));
  const std::int64_t phase = ((distance % period) + period) % period;
  return a_size <= phase && b_size <= period - phase;
}

bool is_complex(dtype type) {
  return type == dtype::complex32 || type == dtype::complex64 || type == dtype::complex128 ||
         type == dtype::clongdouble;
}

struct axis {
  std::int64_t extent;
  std::int64_t dst_stride;
  std::int64_t src_stride;
};

/// The arrays' axes, then the bytes of an element as further axes. A change of byte order is one
/// along which the source runs backwards.
std::vector<axis> byte_axes(const array_ref& dst, const array_ref& src, strided_layout& layout) {
  std::vector<axis> axes;
  for (std::size_t index = 0; index < dst.shape().size(); ++index) {
    axes.push_back({dst.shape()[index], dst.strides()[index], src.strides()[index]});
  }
  const std::int64_t parts = is_complex(dst.type()) ? 2 : 1;
  const auto part_bytes = static_cast<std::int64_t>(size_of(dst.type())) / parts;
  const bool swap = dst.byte_order() != src.byte_order();
  if (swap) layout.src += part_bytes - 1;
  axes.push_back({parts, part_bytes, part_bytes});
  axes.push_back({part_bytes, 1, swap ? -1 : 1});
  std::erase_if(axes, [](const axis& each) { return each.extent == 1; });
  return axes;
}

std::vector<axis> merged(const std::vector<axis>& axes) {
  std::vector<axis> result;
  for (const axis& inner : axes) {
    if (!result.empty() && result.back().dst_stride == inner.dst_stride * inner.extent &&
        result.back().src_stride == inner.src_stride * inner.extent) {
      result.back() = {result.back().extent * inner.extent, inner.dst_stride, inner.src_stride};
    } else {
      result.push_back(inner);
    }
  }
  return result;
}

}  // namespace

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string list;
  for (const std::int64_t extent : shape) list += text("{}{}", list.empty() ? "" : ", ", extent);
  return text("({}{})", list, shape.size() == 1 ? "," : "");
}

array_ref row_major_form(const array_ref& like, std::endian byte_order) {
  return {static_cast<const void*>(nullptr),
          like.type(),
          {like.shape().begin(), like.shape().end()},
          {.byte_order = byte_order}};
}

std::span<const std::byte> hull_of(const array_ref& array) {
  const auto [low, size] = reach_of(array);
  return {static_cast<const std::byte*>(array.data()) + low, static_cast<std::size_t>(size)};
}

bool is_row_major(const array_ref& array) {
  auto packed = static_cast<std::int64_t>(size_of(array.type()));
  for (std::size_t axis = array.shape().size(); axis-- > 0;) {
    if (array.shape()[axis] != 1 && array.strides()[axis] != packed) return false;
    packed *= array.shape()[axis];
  }
  return true;
}

bool may_overlap_itself(const array_ref& array) {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t axis = 0; axis < array.shape().size(); ++axis) {
    const std::int64_t extent = array.shape()[axis];
    if (extent > 1) steps.emplace_back(std::abs(array.strides()[axis]), extent);
  }
  std::ranges::sort(steps);
  auto covered = static_cast<std::int64_t>(size_of(array.type()));
  for (const auto& [stride, extent] : steps) {
    if (stride < covered) return true;
    covered += stride * (extent - 1);
  }
  return false;
}

bool may_overlap(const array_ref& a, const array_ref& b) {
  if (!addresses_of(a).overlaps(addresses_of(b))) return false;
  const auto separates = [&](std::int64_t stride) {
    return stride != 0 && apart_within(std::abs(stride), a, b);
  };
  return std::ranges::none_of(a.strides(), separates) &&
         std::ranges::none_of(b.strides(), separates);
}

strided_layout pair_up(const array_ref& dst, const array_ref& src, bool source_leads) {
  strided_layout layout{.dst = static_cast<std::byte*>(const_cast<void*>(dst.data())),
                        .src = static_cast<const std::byte*>(src.data())};
  std::vector<axis> axes = byte_axes(dst, src, layout);
  const auto lead = source_leads ? &axis::src_stride : &axis::dst_stride;
  for (axis& each : axes) {
    if (each.*lead >= 0) continue;
    layout.dst += each.dst_stride * (each.extent - 1);
    layout.src += each.src_stride * (each.extent - 1);
    each = {each.extent, -each.dst_stride, -each.src_stride};
  }
  // A broadcast axis goes outermost, where it breaks no run.
  std::ranges::sort(axes, std::greater(), [&](const axis& each) {
    return each.*lead == 0 ? std::numeric_limits<std::int64_t>::max() : each.*lead;
  });
  axes = merged(axes);
  if (!axes.empty() && axes.back().dst_stride == 1 && axes.back().src_stride == 1) {
    layout.run = axes.back().extent;
    axes.pop_back();
  }
  if (axes.size() > strided_layout::max_dims) {
    throw error(errc::invalid_argument, "The array has more elements than any memory holds.");
  }
  for (const axis& each : axes) {
    layout.extents[layout.dims] = each.extent;
    layout.dst_strides[layout.dims] = each.dst_stride;
    layout.src_strides[layout.dims++] = each.src_stride;
  }
  return layout;
}

}  // namespace hostlink::detail
