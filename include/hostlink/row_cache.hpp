// Rows of stored arrays, chosen by indices that only the GPU knows.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/stored_array.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace hostlink {

namespace detail {
class row_caching;
}

/// A stored array, as rows. Its `form` is row-major.
struct cached_array {
  stored_array stored;
  /// How many equal rows its first axis divides into. Defaults to that axis's extent.
  std::optional<std::int64_t> rows = std::nullopt;
  /// False for rows that are too small to be worth a slot, such as an embedding table's.
  bool keep = true;
};

struct row_cache_options {
  /// The device memory for rows, which stay packed if they are stored so. The cache's own tables
  /// take 128 KiB more, and 20 bytes for each row that it may keep.
  std::size_t capacity = 0;
  /// Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  /// The cache's work follows the work that is in this stream when it is made.
  stream_ref stream = {};
  /// Is asked at most once, for one array of bytes.
  device_allocator allocator = nullptr;
};

struct fetch_options {
  /// The destination has room for the whole array, and each row goes where the array has it. The
  /// other rows are not written.
  bool keep_places = false;
  /// A negative index counts from the end, as in NumPy.
  bool count_from_end = false;
  /// An index that is out of range asks for nothing, and is no error.
  bool skip_out_of_range = false;
};

/// Sizes are of unpacked rows. A row that one fetch asks for several times counts once, if the
/// cache may keep it.
struct row_cache_report {
  /// Of the rows that the cache may keep: those that were asked for, and those that it had. Each
  /// row that a `prefetch` has moved takes one from the hits.
  std::size_t wanted_bytes = 0;
  std::size_t hit_bytes = 0;
  /// The rows of any array that have come from the host.
  std::size_t moved_bytes = 0;
};

/// Keeps other work off a row cache while a graph is launched.
class launch_lease {
 public:
  launch_lease() noexcept = default;
  explicit launch_lease(std::shared_ptr<const void> turn) : turn_(std::move(turn)) {}

 private:
  std::shared_ptr<const void> turn_;
};

/// Brings rows of stored arrays to the device, and keeps those that are used most. Thread-safe.
///
/// Kernels read the indices, count uses and evict, and read what is missing from pinned memory. The
/// host waits for nothing, so a fetch can be captured in a graph. For an array in a file or in
/// pageable memory, or on a device with no kernels, the call waits for the stream and reads the
/// rows itself. That cannot be captured.
///
/// Fetches take effect in the order of their calls, whichever streams they are in, and have the
/// values of every earlier overwrite. The first fetch after an overwrite waits for the others.
/// Copies of a cache share its state. The last may be dropped while its fetches run, but must be
/// kept for as long as a graph with its fetches is launched.
class HOSTLINK_API row_cache {
 public:
  /// Rows of one size share their slots, across arrays. Blocks until the cache is ready.
  explicit row_cache(const std::vector<cached_array>& arrays,
                     const row_cache_options& options = {});

  /// Writes the row of each index to `into`, one after another, after the work now in the stream.
  /// Both are on the device and row-major, and the indices are int32 or int64. Keep both alive
  /// until the stream has done that.
  ///
  /// For an index that is out of range, the row's bytes become 0xFF, which is NaN in floating-point
  /// types. Then `check` or a later call throws `out_of_range`, once, and does nothing else.
  void fetch(std::size_t array, const array_ref& indices, const array_ref& into,
             stream_ref stream = {}, const fetch_options& options = {}) const;
  /// As `fetch`, for as many rows as `into` has room for, from `first_row` on.
  void fetch_range(std::size_t array, std::int64_t first_row, const array_ref& into,
                   stream_ref stream = {}) const;

  /// Brings the first `most_rows` of the `likely` rows that the cache lacks into it, after the work
  /// now in the stream and beside its later work. They take the slots of the rows that are used
  /// least. Keep `likely` alive until a later fetch or `join` has run.
  ///
  /// It changes no result. An index out of range is passed over, and the call does nothing for an
  /// array that has no slots, or whose rows the host must read.
  void prefetch(std::size_t array, const array_ref& likely, std::size_t most_rows,
                stream_ref stream = {}) const;
  /// Makes the stream wait for the prefetches. Call it before a capture with a prefetch ends,
  /// unless a fetch has come since.
  void join(stream_ref stream = {}) const;

  /// Hold the result while you launch a graph with fetches in `stream`, and then drop it. The graph
  /// follows overwrites, unless their values are not in pinned memory: that throws.
  [[nodiscard]] launch_lease lease_for_launch(stream_ref stream = {}) const;

  /// Lets go of the values that overwrites have replaced, which the next fetches would do.
  void refresh() const;
  /// Waits for the fetches so far.
  void check() const;
  /// Counts the fetches that the device has begun, and waits for none.
  [[nodiscard]] row_cache_report report() const;
  /// Estimates the share of the recent uses that a cache of another capacity would have had.
  [[nodiscard]] double hit_rate_with(std::size_t capacity) const;

 private:
  friend class detail::row_caching;

  std::shared_ptr<detail::row_caching> state_;
};

}  // namespace hostlink
