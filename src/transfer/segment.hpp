#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/strided.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

/// One pair of ends in a transfer.
struct segment {
  std::byte* dst = nullptr;
  const std::byte* src = nullptr;
  std::size_t bytes = 0;
  endpoint to{};
  endpoint from{};
  /// Null where both ends are contiguous and in the same order.
  std::shared_ptr<const strided_layout> layout{};
  /// Where it begins in a staged transfer's packed bytes.
  std::size_t offset = 0;

  /// The file at either end, or null.
  [[nodiscard]] const storage* file() const { return to.file != nullptr ? to.file : from.file; }

  /// Whether only a kernel can read or write an end that is on the device.
  [[nodiscard]] bool needs_kernel() const {
    if (!layout) return false;
    if (to.on_host()) return !from.on_host() && !layout->packed(layout->src_strides);
    return !from.on_host() || !layout->packed(layout->dst_strides);
  }
};

using segment_list = std::vector<segment>;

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
