#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace hostlink {

struct row_options {
  /// Integers of any width, taken in row-major order. Left empty, every row in turn. A negative
  /// index counts from the end. `src_index` may repeat a row, and `dst_index` may not.
  std::optional<array_ref> dst_index = std::nullopt;
  std::optional<array_ref> src_index = std::nullopt;
  std::size_t axis = 0;
  /// As in `copy_options`.
  bool convert = false;
  stream_ref stream = {};
};

/// `dst[dst_index] = src[src_index]` along an axis, for each pair of layers, as one transfer.
/// Blocks. The indices may be in any memory. They are read after the work now in the stream, and
/// checked before anything is written. A layer may be its own source if no row is in both.
/// Thread-safe.
HOSTLINK_API void copy_rows(std::span<const array_ref> dst, std::span<const array_ref> src,
                            const row_options& options = {});

/// Starts `copy_rows` without waiting for the stream, as `copy_async`. The indices must be in host
/// memory, and are read during the call.
HOSTLINK_API transfer copy_rows_async(std::span<const array_ref> dst,
                                      std::span<const array_ref> src,
                                      const row_options& options = {});

inline void copy_rows(const array_ref& dst, const array_ref& src, const row_options& options = {}) {
  copy_rows({&dst, 1}, {&src, 1}, options);
}

inline transfer copy_rows_async(const array_ref& dst, const array_ref& src,
                                const row_options& options = {}) {
  return copy_rows_async({&dst, 1}, {&src, 1}, options);
}

struct gather_options {
  /// Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  std::size_t axis = 0;
  /// Converts to this.
  std::optional<dtype> type = std::nullopt;
  stream_ref stream = {};
  device_allocator allocator = nullptr;
};

/// `table[index]` as a new device array, in whose shape that of `index` replaces the axis. Blocks.
[[nodiscard]] HOSTLINK_API device_array gather(const array_ref& table, const array_ref& index,
                                               const gather_options& options = {});
/// Gathers the same rows from each of `tables`, as one transfer.
[[nodiscard]] HOSTLINK_API std::vector<device_array> gather(std::span<const array_ref> tables,
                                                            const array_ref& index,
                                                            const gather_options& options = {});

}  // namespace hostlink
