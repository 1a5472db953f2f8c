// A copy between arrays as plain data, which a kernel can take as its argument.
#pragma once

#include <cstddef>
#include <cstdint>

#include "array/conversion.hpp"
#include "array/scalar.hpp"
#include "base/bytes.hpp"

namespace hostlink::detail {

/// Runs of `run` units, contiguous at both ends, laid out over `dims` dimensions. A unit is an
/// element where `convert` changes them, and otherwise a byte. Counting through the units in
/// row-major order gives each its position, which is its place in the packed form.
struct strided_layout {
  /// Every extent is at least 2, so no memory holds an array with more.
  static constexpr int max_dims = 48;
  static constexpr int none = -1;
  using per_dim = std::int64_t[max_dims];  // NOLINT(modernize-avoid-c-arrays): for the kernel.

  struct end {
    std::byte* base = nullptr;
    /// If not null, replaces the coordinate along `indexed_dim`. Every entry has been checked.
    const std::int64_t* index = nullptr;
    per_dim strides = {};  ///< In bytes.
  };

  end dst{};
  end src{};
  std::int64_t run = 1;
  int dims = 0;
  int indexed_dim = none;
  conversion convert{};
  per_dim extents = {};

  /// The number of units.
  [[nodiscard]] std::size_t size() const;
  /// Whether it is one `memcpy`.
  [[nodiscard]] bool plain() const { return dims == 0 && !convert.changes_bytes(); }

  [[nodiscard]] HOSTLINK_ANYWHERE std::int64_t offset(const end& of, int dim,
                                                      std::int64_t at) const {
    return (dim == indexed_dim && of.index != nullptr ? of.index[at] : at) * of.strides[dim];
  }

  struct addresses {
    std::byte* dst;
    const std::byte* src;
  };

  /// `Position` is unsigned; a narrow one divides faster.
  template <class Position>
  [[nodiscard]] HOSTLINK_ANYWHERE addresses locate(Position position) const {
    Position rest = dims > 0 ? position / static_cast<Position>(run) : 0;
    const auto in_run = static_cast<std::int64_t>(position - (rest * static_cast<Position>(run)));
    std::int64_t to = in_run * convert.dst_bytes;
    std::int64_t from = in_run * convert.src_bytes;
    for (int dim = dims - 1; dim >= 0; --dim) {
      const auto extent = static_cast<Position>(extents[dim]);
      const Position outer = dim > 0 ? rest / extent : 0;
      const auto at = static_cast<std::int64_t>(rest - (outer * extent));
      to += offset(dst, dim, at);
      from += offset(src, dim, at);
      rest = outer;
    }
    return {moved(dst.base, to), moved(src.base, from)};
  }

  /// A packed end's base may lie outside its buffer, where pointer arithmetic is undefined.
  static HOSTLINK_ANYWHERE std::byte* moved(const std::byte* base, std::int64_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(base) + bytes);
  }
};

/// Which end of a copy.
enum class side { dst, src };

inline const strided_layout::end& end_of(const strided_layout& layout, side which) {
  return which == side::dst ? layout.dst : layout.src;
}
inline std::size_t unit_bytes(const strided_layout& layout, side which) {
  return which == side::dst ? layout.convert.dst_bytes : layout.convert.src_bytes;
}

/// How many bytes in a row, in the order of positions, are neighbours at one end.
std::size_t contiguous_bytes(const strided_layout& layout, side which);

/// Whether that end is the packed form itself.
inline bool is_packed(const strided_layout& layout, side which) {
  return contiguous_bytes(layout, which) == layout.size() * unit_bytes(layout, which);
}

/// Merges dimensions, and lengthens the run, wherever that keeps every position.
void simplify(strided_layout& layout);

/// Gives the units new positions, in the order in which they lie at one end.
void reorder(strided_layout& layout, side leader);

/// `count` units of a layout, from position `first` on.
struct strided_part {
  strided_layout layout;
  std::size_t first = 0;
  std::size_t count = 0;

  [[nodiscard]] strided_layout::addresses start() const { return layout.locate(first); }
};

strided_part contiguous_part(void* dst, const void* src, std::size_t bytes);

/// The largest power of two that divides every address, stride and size in a part of bytes.
std::size_t common_alignment(const strided_part& part);

/// The same part, with one end replaced by a buffer that holds just that part, packed. If it is
/// `converting`, the buffer has the type of the end that it replaces. Otherwise it has that of the
/// other end, and the result moves bytes.
strided_part through_buffer(strided_part part, side replaced, const std::byte* buffer,
                            bool converting);

/// Runs that differ in the innermost coordinate only.
struct run_list {
  std::byte* dst;
  const std::byte* src;
  std::int64_t dst_step;
  std::int64_t src_step;
  const std::int64_t* dst_index;
  const std::int64_t* src_index;
  std::int64_t count;
  std::size_t units;  ///< In each run.

  [[nodiscard]] std::byte* dst_at(std::int64_t at) const {
    return strided_layout::moved(dst, (dst_index != nullptr ? dst_index[at] : at) * dst_step);
  }
  [[nodiscard]] const std::byte* src_at(std::int64_t at) const {
    return strided_layout::moved(src, (src_index != nullptr ? src_index[at] : at) * src_step);
  }
};

/// Goes through a part in order. It may begin and end inside a run.
class run_walker {
 public:
  explicit run_walker(const strided_part& part);

  /// False at the end.
  bool next(run_list& runs);

 private:
  const strided_layout& layout_;
  std::size_t left_;
  std::size_t skip_;
  strided_layout::per_dim at_ = {};
};

/// One contiguous copy in a list of them.
struct block_move {
  std::byte* dst;
  const std::byte* src;
  std::size_t bytes;
};

}  // namespace hostlink::detail
