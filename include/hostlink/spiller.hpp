// Sending arrays that change to the store and back, beside the work on them.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/stored_array.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace hostlink {

namespace detail {
class spilling;
}

struct spiller_options {
  /// The most device memory that waits for its download, and the most that is fetched ahead.
  std::size_t window_bytes = std::size_t{256} << 20;
  /// So many arrays may be under way in each direction, even if they exceed the window.
  std::size_t least_arrays = 1;
  stash_memory memory = stash_memory::preferably_pinned;
  /// Defaults to the current device.
  std::optional<int> device = std::nullopt;
};

/// Downloads arrays behind the work that wrote them, and uploads them ahead of the work that reads
/// them, in a stream for each direction. It suits gradients, activations and an optimizer's state.
/// Thread-safe.
///
/// Values are stored raw. The host memory of those that are dropped or replaced serves later ones,
/// until `trim`, or until the last copy of the spiller is dropped. That may happen at any time.
class HOSTLINK_API spiller {
 public:
  explicit spiller(const spiller_options& options = {});

  /// A new stored array, with the values that `from` has after the work now in `stream`. Leave
  /// `from` unchanged until its download ends, which is when the spiller lets go of `keep`.
  ///
  /// The host waits for earlier downloads until the window has room for this one.
  [[nodiscard]] stored_array spill(const array_ref& from, stream_ref stream = {},
                                   std::shared_ptr<const void> keep = nullptr) const;
  /// As `spill`, over a stored array's values. Raw values that nothing shares keep their memory.
  void overwrite(const stored_array& stored, const array_ref& from, stream_ref stream = {},
                 std::shared_ptr<const void> keep = nullptr) const;

  /// The arrays in new device memory, row-major, which is yours to write. Blocks until they have
  /// arrived, with the values of every earlier overwrite.
  ///
  /// `next` are the arrays that later calls will ask for, in order. Those that the window has room
  /// for start now, and what was started for other arrays is dropped. An array that was not in
  /// `next` is uploaded when it is asked for. `allocator` is asked for one array at a time, whose
  /// upload follows the work in `stream`.
  [[nodiscard]] std::vector<device_array> fetch(std::span<const stored_array> arrays,
                                                std::span<const stored_array> next = {},
                                                stream_ref stream = {},
                                                const device_allocator& allocator = nullptr) const;

  /// Drops what a `fetch` started ahead for an array that no call will ask for. Until then, or
  /// until the next `fetch`, the spiller keeps that device memory, and the array. Does not block.
  void forget(const stored_array& stored) const;

  /// Blocks until every download has ended. Throws if one has failed.
  void wait() const;

 private:
  [[nodiscard]] detail::spilling& state() const;

  std::shared_ptr<detail::spilling> state_;
};

}  // namespace hostlink
