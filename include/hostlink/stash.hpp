#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/memory_kind.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace hostlink {

namespace detail {
class restoring;
}  // namespace detail

enum class stash_memory {
  /// Pinned if the workers cannot fill the link here and the pinned limit allows it.
  automatic,
  pageable,
  pinned,
  /// Pinned if the pinned limit allows it. This suits a streamer: staging leaves the link idle
  /// between groups, and takes CPUs from the thread that launches the kernels.
  preferably_pinned,
};

struct stash_options {
  stash_memory memory = stash_memory::automatic;
  /// Packs the arrays of bfloat16, float16, float32 and float8 that are on `stream`'s device,
  /// without loss.
  bool pack = true;
  /// Stream 0 is that of the first array on a device, here and in a restore.
  stream_ref stream = {};
};

struct restore_options {
  /// The arrays to restore, by their places in the stash. Left empty, all of them in order.
  std::optional<std::vector<std::size_t>> indices = std::nullopt;
  stream_ref stream = {};
  /// Where new arrays go. Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  device_allocator allocator = nullptr;
};

/// A restore whose arrays have been checked, to run any number of times. It keeps its stash alive,
/// but not its destinations. Thread-safe.
class HOSTLINK_API restore_plan {
 public:
  explicit restore_plan(std::shared_ptr<const detail::restoring> steps) noexcept
      : steps_(std::move(steps)) {}

  /// As `stash::restore`. The stream must be on the device that the plan was made for.
  void run(stream_ref stream = {}) const;
  /// As `stash::restore_async`.
  transfer run_async(stream_ref stream = {}) const;

 private:
  std::shared_ptr<const detail::restoring> steps_;
};

/// The values of some arrays, held in host memory in a form that only hostlink reads. Thread-safe.
///
/// Copies of a stash share its memory. The last may be dropped during a restore. Dropping one that
/// is pinned waits for the whole device, as unpinning does.
class HOSTLINK_API stash {
 public:
  /// Reads arrays of any type and strides after the work now in the stream, and blocks until it has
  /// them. With kernels off, or no room on the device for packing, it holds them raw.
  explicit stash(std::span<const array_ref> arrays, const stash_options& options = {});

  /// The number of arrays.
  [[nodiscard]] std::size_t size() const noexcept;
  /// An array's type and shape, with no address. Its strides are those that restore fastest.
  [[nodiscard]] const array_ref& form(std::size_t index) const;
  /// An array's values, which any call that reads a file's entries takes. They outlive the stash.
  [[nodiscard]] const array_ref& values(std::size_t index) const;
  /// The size of the arrays' elements.
  [[nodiscard]] std::size_t nbytes() const noexcept;
  /// The host memory that the stash takes.
  [[nodiscard]] std::size_t held_bytes() const noexcept;
  /// Pageable or pinned.
  [[nodiscard]] memory_kind memory() const noexcept;
  /// Whether both are copies of one stash.
  bool operator==(const stash&) const = default;

  /// Restores into new row-major arrays, and blocks until the bytes have arrived.
  [[nodiscard]] std::vector<device_array> restore(const restore_options& options = {}) const;
  /// Restores into arrays of the same types and shapes, with any strides and in any memory, in
  /// stream order. All are checked before any is written. Blocks until the bytes have arrived.
  void restore(std::span<const array_ref> into, const restore_options& options = {}) const;
  /// Restores as `copy_async` copies. Where no kernel can unpack an array, the host does that
  /// during the call, which then blocks.
  transfer restore_async(std::span<const array_ref> into,
                         const restore_options& options = {}) const;
  /// Checks and plans a restore for streams on the device of `options.stream`. Does not block.
  [[nodiscard]] restore_plan plan_restore(std::span<const array_ref> into,
                                          const restore_options& options = {}) const;

 private:
  std::shared_ptr<const std::vector<array_ref>> values_;
};

}  // namespace hostlink
