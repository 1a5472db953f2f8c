#pragma once

#include <hostlink/api.hpp>
#include <hostlink/dtype.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace hostlink {

namespace detail {
class array_file;
}

struct array_options {
  /// In bytes, one for each dimension; they may be negative or zero. Empty means row-major.
  std::vector<std::int64_t> strides = {};
  std::endian byte_order = std::endian::native;
};

/// Describes an array in any kind of memory, which it does not own. `data` points to the element
/// whose indices are all zero, and a pointer to const makes the array read-only.
///
/// An entry of a `tensor_file` is an array too. It keeps its file open, and is a source for `copy`
/// and an input for a pipeline; its `data()` is no address that anything can read.
class HOSTLINK_API array_ref {
 public:
  using extents = std::vector<std::int64_t>;

  /// Throws if an extent is negative, the strides do not match the shape, or the size overflows.
  array_ref(const void* data, dtype type, extents shape, array_options options = {});
  array_ref(void* data, dtype type, extents shape, array_options options = {});

  template <class T>
  array_ref(T* data, extents shape, array_options options = {})
      : array_ref(data, dtype_of<T>, std::move(shape), std::move(options)) {}

  [[nodiscard]] const void* data() const noexcept { return data_; }
  [[nodiscard]] dtype type() const noexcept { return type_; }
  [[nodiscard]] std::span<const std::int64_t> shape() const noexcept { return shape_; }
  [[nodiscard]] std::span<const std::int64_t> strides() const noexcept { return strides_; }
  [[nodiscard]] std::endian byte_order() const noexcept { return byte_order_; }
  [[nodiscard]] bool read_only() const noexcept { return read_only_; }
  /// The number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t size_bytes() const { return size_ * size_of(type_); }
  [[nodiscard]] bool in_file() const noexcept { return file_ != nullptr; }

  /// Whether it is row-major with no gaps.
  [[nodiscard]] bool is_row_major() const;

  /// Every `step`th element along `axis`, from `start` up to but without `stop`. With a negative
  /// step they run downwards, and a `stop` of -1 includes the first. Throws `errc::out_of_range` if
  /// the axis or any of those elements does not exist.
  [[nodiscard]] array_ref slice(std::size_t axis, std::int64_t start, std::int64_t stop,
                                std::int64_t step = 1) const;
  /// The elements at `index` along `axis`, without that axis.
  [[nodiscard]] array_ref select(std::size_t axis, std::int64_t index) const;

 private:
  friend class detail::array_file;

  const void* data_;
  dtype type_;
  std::endian byte_order_;
  bool read_only_ = true;
  extents shape_;
  extents strides_;
  std::size_t size_ = 1;
  std::shared_ptr<const detail::array_file> file_;
};

}  // namespace hostlink
