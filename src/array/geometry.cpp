#include "array/geometry.hpp"

#include <hostlink/error.hpp>

#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

bool is_complex(dtype type) {
  return type == dtype::complex32 || type == dtype::complex64 || type == dtype::complex128 ||
         type == dtype::clongdouble;
}

void add_dim(strided_layout& layout, std::int64_t extent, std::int64_t dst_stride,
             std::int64_t src_stride) {
  if (extent == 1) return;
  if (layout.dims == strided_layout::max_dims) {
    refuse("The array has more elements than any memory holds.");
  }
  layout.extents[layout.dims] = extent;
  layout.dst.strides[layout.dims] = dst_stride;
  layout.src.strides[layout.dims++] = src_stride;
}

bool is_swapped(const array_ref& array) {
  return array.byte_order() != std::endian::native && size_of(array.type()) > 1;
}

/// Makes the layout's run one element.
void add_element(strided_layout& layout, const array_ref& dst, const array_ref& src) {
  const auto bytes = static_cast<std::int64_t>(size_of(src.type()));
  const std::int64_t parts = is_complex(src.type()) ? 2 : 1;
  const std::int64_t part_bytes = bytes / parts;
  if (dst.type() != src.type()) {
    layout.convert = conversion_between(src.type(), dst.type());
  } else if (is_swapped(dst) == is_swapped(src)) {
    layout.run = bytes;
    return;
  } else if (part_bytes <= 8) {
    layout.convert = conversion_between(unsigned_type(part_bytes), unsigned_type(part_bytes));
    layout.run = parts;
  } else {
    // No integer is that wide, so its bytes are a dimension along which the source runs backwards.
    layout.src.base += part_bytes - 1;
    add_dim(layout, parts, part_bytes, part_bytes);
    add_dim(layout, part_bytes, 1, -1);
    return;
  }
  layout.convert.src_swapped = is_swapped(src);
  layout.convert.dst_swapped = is_swapped(dst);
}

void add_rows(strided_layout& layout, const row_choice& rows, std::int64_t dst_stride,
              std::int64_t src_stride) {
  const auto choose_in = [&](strided_layout::end& end, std::span<const std::int64_t> index,
                             std::int64_t stride) {
    if (index.size() == 1) end.base += index.front() * stride;
    if (index.size() <= 1) return;
    end.index = index.data();
    layout.indexed_dim = layout.dims;
  };
  choose_in(layout.dst, rows.dst, dst_stride);
  choose_in(layout.src, rows.src, src_stride);
  add_dim(layout, rows.count, dst_stride, src_stride);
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

array_ref converted_form(const array_ref& like, std::optional<dtype> type) {
  return {static_cast<const void*>(nullptr),
          type.value_or(like.type()),
          {like.shape().begin(), like.shape().end()}};
}

strided_layout pair_up(const array_ref& dst, const array_ref& src,
                       const std::optional<row_choice>& rows) {
  strided_layout layout = contiguous_part(const_cast<void*>(dst.data()), src.data(), 1).layout;
  for (std::size_t axis = 0; axis < dst.shape().size(); ++axis) {
    if (rows && axis == rows->axis) {
      add_rows(layout, *rows, dst.strides()[axis], src.strides()[axis]);
    } else {
      add_dim(layout, dst.shape()[axis], dst.strides()[axis], src.strides()[axis]);
    }
  }
  add_element(layout, dst, src);
  simplify(layout);
  return layout;
}

}  // namespace hostlink::detail
