// Passing more arrays through a GPU than it has room for.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/row_cache.hpp>
#include <hostlink/stored_array.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace hostlink {

namespace detail {
class fixed_schedule;
class streaming;
struct group_use;
}  // namespace detail

/// Where a streamer finds one array's values.
struct streamed_array {
  /// A lease that is acquired after an overwrite has the new values. On the device the array has
  /// the strides of its `form`.
  streamed_array(stored_array from) : array(from.form()), stored(std::move(from)) {}
  /// An array of a stash, which this keeps alive.
  streamed_array(const stash& from, std::size_t at) : streamed_array(stored_array(from, at)) {}
  /// An entry of a file, or memory that stays alive and unchanged until the streamer and its
  /// leases have been dropped. On the device it is row-major.
  streamed_array(array_ref source) : array(std::move(source)) {}
  /// An array of a row cache, for the times when all of its rows are needed. The rows that the
  /// cache has come from there, and none is evicted. Its group is sent ahead only from the time
  /// that such a group is acquired until the next `lend`.
  HOSTLINK_API streamed_array(const row_cache& from, std::size_t at);

  array_ref array;
  std::optional<stored_array> stored = std::nullopt;
  std::optional<std::pair<row_cache, std::size_t>> cached = std::nullopt;
};

/// Arrays that are needed on the device together, such as a layer's weights.
using array_group = std::vector<streamed_array>;

/// Each array of a group starts at a multiple of this on the device, and takes a multiple of it.
inline constexpr std::size_t streamed_alignment = 256;

/// How a device budget is spent.
struct residency {
  /// For each group, whether it stays on the device.
  std::vector<bool> resident{};
  std::size_t resident_bytes = 0;
  /// The buffer that the other groups pass through.
  std::size_t buffer_bytes = 0;
};

/// Sizes the buffer, and spreads what is left of the budget evenly over the groups. Needs no GPU.
/// Throws if the budget is less than the largest group.
[[nodiscard]] HOSTLINK_API residency plan_residency(std::span<const std::size_t> group_bytes,
                                                    std::size_t device_budget);

struct streamer_options {
  /// The device memory for arrays. Defaults to 70% of what is free. Unpacking a stash takes up to
  /// 128 MiB more.
  std::optional<std::size_t> device_budget = std::nullopt;
  /// The groups of one pass, as they are expected. Left empty, each once and in turn. The streamer
  /// learns the true order as it goes. A group that it did not expect arrives later.
  std::vector<std::size_t> order = {};
  /// False spends the whole budget on the buffer, so that more groups can be held at once.
  bool keep_resident = true;
  /// Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  /// The streamer's copies follow the work that is in this stream when it is made.
  stream_ref stream = {};
  /// Is asked once, for one array of bytes.
  device_allocator allocator = nullptr;
};

enum class streamer_limit {
  /// No group that streams has been used yet.
  unknown,
  /// Most bytes arrive after the stream that uses them is ready for them.
  link,
  compute,
};

struct streamer_report {
  /// The size of the groups that have been sent through the buffer, used or not.
  std::size_t moved_bytes = 0;
  /// How often a group had not been sent ahead of its turn.
  std::size_t late_fetches = 0;
  /// How long streams have stood waiting for groups, by the device's clock.
  double stalled_seconds = 0;
  /// Over the last pass that the device has finished.
  streamer_limit limit = streamer_limit::unknown;
};

/// A group's turn on the device. Use its arrays only in the stream that it was acquired in, and
/// never write them. It may outlive its streamer.
///
/// Dropping it does not wait for the stream: the room is reused after the work now in that stream.
class group_lease {
 public:
  group_lease() noexcept = default;
  group_lease(std::shared_ptr<const detail::group_use> use, std::span<const array_ref> arrays)
      : use_(std::move(use)), arrays_(arrays) {}
  group_lease(group_lease&& other) noexcept
      : use_(std::move(other.use_)), arrays_(std::exchange(other.arrays_, {})) {}
  group_lease& operator=(group_lease&& other) noexcept {
    use_ = std::move(other.use_);
    arrays_ = std::exchange(other.arrays_, {});
    return *this;
  }
  ~group_lease() = default;

  /// In the group's order.
  [[nodiscard]] std::span<const array_ref> arrays() const& noexcept { return arrays_; }
  void arrays() const&& = delete;

 private:
  std::shared_ptr<const detail::group_use> use_;
  std::span<const array_ref> arrays_;
};

/// Has each group on the device before its turn, and reuses its room afterwards. Thread-safe.
///
/// Copies of a streamer share its state. The last may be dropped while its copies run. That waits
/// for them only if some array is in the caller's own memory, which may then be freed at once.
class HOSTLINK_API streamer {
 public:
  /// Blocks until the resident groups have arrived, and starts on the first of the others.
  explicit streamer(std::vector<array_group> groups, const streamer_options& options = {});

  /// Later work in `stream` finds the group on the device. The host waits only for a group that is
  /// read from a file, and throws if that failed or the file has changed. A later call reads again.
  ///
  /// A buffer that is three times the largest group has room for any two leases. Throws
  /// `out_of_device_memory` if the leases that are held leave no room for this one. A resident
  /// group that was overwritten has room only once its older leases have been dropped.
  [[nodiscard]] group_lease acquire(std::size_t group, stream_ref stream = {}) const;

  /// Room in the buffer for the caller's own work in `stream`, such as rows that it fetches. The
  /// lease has one array of so many bytes, which may be written. Throws as `acquire` does.
  [[nodiscard]] group_lease lend(std::size_t bytes, stream_ref stream = {}) const;

  [[nodiscard]] const residency& layout() const;
  /// Does not wait for the device.
  [[nodiscard]] streamer_report report() const;

 private:
  friend class captured_step;

  [[nodiscard]] detail::streaming& state() const;

  std::shared_ptr<detail::streaming> state_;
};

/// A streamer's groups in one CUDA graph, which sends them through the buffer each time that it
/// runs. The groups that stream must be in pinned memory. Thread-safe.
///
/// Keep the step for as long as the graph is launched. Launches and the streamer's own leases may
/// alternate in any order. Copies of a step share its state.
class HOSTLINK_API captured_step {
 public:
  /// May be called before the capture or during it.
  explicit captured_step(const streamer& source);

  /// As the streamer's `acquire`, in a stream that is capturing. Drop the lease before the capture
  /// ends.
  [[nodiscard]] group_lease acquire(std::size_t group, stream_ref stream) const;
  [[nodiscard]] group_lease lend(std::size_t bytes, stream_ref stream) const;

  /// Hold the result while you launch the graph in `stream`, and then drop it. Does not wait for
  /// the device. Throws `out_of_device_memory` while a lease holds some of the buffer, and
  /// `invalid_argument` unless the step `is_current`.
  [[nodiscard]] group_lease lease_for_launch(stream_ref stream = {}) const;

  /// False once an array that the graph streams has been overwritten. Capture it again then.
  [[nodiscard]] bool is_current() const;

 private:
  [[nodiscard]] detail::fixed_schedule& state() const;

  std::shared_ptr<detail::fixed_schedule> state_;
};

}  // namespace hostlink
