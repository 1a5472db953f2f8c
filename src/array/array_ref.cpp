#include <hostlink/array_ref.hpp>
#include <hostlink/error.hpp>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "array/geometry.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink {

array_ref::array_ref(void* data, dtype type, extents shape, array_options options)
    : array_ref(static_cast<const void*>(data), type, std::move(shape), std::move(options)) {
  read_only_ = false;
}

array_ref::array_ref(const void* data, dtype type, extents shape, array_options options)
    : data_(data),
      type_(type),
      byte_order_(options.byte_order),
      shape_(std::move(shape)),
      strides_(std::move(options.strides)) {
  const auto refuse = [&](std::string_view cause) {
    detail::refuse(detail::text("An array of shape {} {}.", detail::shape_text(shape_), cause));
  };
  const bool row_major = strides_.empty();
  if (row_major) strides_.resize(shape_.size());
  if (strides_.size() != shape_.size()) {
    refuse(detail::text("cannot have the strides {}", detail::shape_text(strides_)));
  }

  auto packed = static_cast<std::int64_t>(size_of(type));
  std::int64_t reach = packed;
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] < 0) refuse("has a negative extent");
    if (row_major) strides_[axis] = packed;
    const std::int64_t extent = std::max<std::int64_t>(shape_[axis], 1);
    std::int64_t step = 0;
    if (__builtin_mul_overflow(packed, extent, &packed) ||
        __builtin_mul_overflow(strides_[axis], extent - 1, &step) ||
        step == std::numeric_limits<std::int64_t>::min() ||
        __builtin_add_overflow(reach, std::abs(step), &reach)) {
      refuse("is larger than an address space");
    }
    size_ *= static_cast<std::size_t>(shape_[axis]);
  }
}

bool array_ref::is_row_major() const {
  auto packed = static_cast<std::int64_t>(size_of(type_));
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != packed) return false;
    packed *= shape_[axis];
  }
  return true;
}

array_ref array_ref::slice(std::size_t axis, std::int64_t start, std::int64_t stop,
                           std::int64_t step) const {
  if (step == 0) detail::refuse("A slice's step cannot be 0.");
  if (axis >= shape_.size()) {
    throw error(errc::out_of_range, detail::text("An array of shape {} has no axis {}.",
                                                 detail::shape_text(shape_), axis));
  }
  const std::int64_t extent = shape_[axis];
  const bool empty = step > 0 ? start >= stop : start <= stop;
  if (!empty && (start < 0 || start >= extent || stop < -1 || stop > extent)) {
    throw error(errc::out_of_range,
                detail::text("The slice from {} to {} is outside axis {}, whose extent is {}.",
                             start, stop, axis, extent));
  }
  const std::int64_t count = empty ? 0 : ((stop - start - (step > 0 ? 1 : -1)) / step) + 1;
  array_ref part = *this;
  part.shape_[axis] = count;
  part.size_ = count == 0 ? 0 : size_ / extent * count;
  if (part.size_ > 0) part.data_ = static_cast<const std::byte*>(data_) + (start * strides_[axis]);
  if (count > 1) part.strides_[axis] *= step;
  return part;
}

array_ref array_ref::select(std::size_t axis, std::int64_t index) const {
  if (axis < shape_.size() && (index < 0 || index >= shape_[axis])) {
    throw error(errc::out_of_range, detail::text("Index {} is outside axis {}, whose extent is {}.",
                                                 index, axis, shape_[axis]));
  }
  array_ref part = slice(axis, index, axis < shape_.size() ? index + 1 : index);
  part.shape_.erase(part.shape_.begin() + static_cast<std::ptrdiff_t>(axis));
  part.strides_.erase(part.strides_.begin() + static_cast<std::ptrdiff_t>(axis));
  return part;
}

}  // namespace hostlink
