// The store: arrays' values off the GPU, which stashes, streamers and saves all read.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/stash.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace hostlink {

namespace detail {
class stored_state;
}

/// An array whose values are raw or packed in host memory, or in a file. Thread-safe.
///
/// Copies of this handle are the same array, and the last may be dropped during a read or a write.
/// Reads and overwrites take effect in the order of their calls, whichever streams they are in.
class HOSTLINK_API stored_array {
 public:
  /// Starts with the values of a file's entry or of `values()`, and reads none of them. The file
  /// must stay unchanged, and is never written. `options` say how later values are held.
  explicit stored_array(const array_ref& entry, const stash_options& options = {});
  /// Starts with the values of one of a stash's arrays. Overwriting it leaves the stash as it is.
  stored_array(const stash& from, std::size_t index, const stash_options& options = {});

  /// The type and shape, with no address. Its strides are those that a streamer gives the array.
  [[nodiscard]] const array_ref& form() const;
  /// The current values, which later overwrites leave as they are. Slice the result, copy it,
  /// gather from it or save it, as you would a file's entry. Blocks until an overwrite has ended.
  [[nodiscard]] array_ref values() const;
  /// An array of its own with the same values. The two share memory until one is overwritten.
  [[nodiscard]] stored_array clone() const;

  /// As `stash::restore`.
  void read(const array_ref& into, stream_ref stream = {}) const;
  /// As `stash::restore_async`. It blocks for values that are in a file.
  transfer read_async(const array_ref& into, stream_ref stream = {}) const;
  /// Reads as many rows of the first axis as `into` has, from `first_row` on.
  void read_rows(const array_ref& into, std::int64_t first_row, stream_ref stream = {}) const;
  transfer read_rows_async(const array_ref& into, std::int64_t first_row,
                           stream_ref stream = {}) const;

  /// Takes the values that `from` has after the work now in the stream, and blocks until it has
  /// them. `from` has the same type and shape. The result of `values()` is shared, not copied.
  void overwrite(const array_ref& from, stream_ref stream = {}) const;
  /// Overwrites raw values in the memory that they have, as `copy_async` would. Packed values,
  /// shared ones and those in a file get new memory instead, and the call then blocks.
  transfer overwrite_async(const array_ref& from, stream_ref stream = {}) const;

 private:
  friend class detail::stored_state;

  std::shared_ptr<detail::stored_state> state_;
};

/// Puts arrays in the store, as a stash does. They share one block of memory, which goes back to
/// the system when the last of them has been dropped or given new memory.
[[nodiscard]] HOSTLINK_API std::vector<stored_array> store(std::span<const array_ref> arrays,
                                                           const stash_options& options = {});

/// As `store`, for arrays that `update` will be given. It also takes their checksums, and leaves
/// each packed array a little room to grow.
[[nodiscard]] HOSTLINK_API std::vector<stored_array> store_for_updates(
    std::span<const array_ref> arrays, const stash_options& options = {});

/// Gives each stored array the values that its source has after the work now in the stream, and
/// blocks until it has them. Returns the size of those that moved.
///
/// A source on the device moves only if its checksum differs from the stored array's. Its values go
/// into the memory that the old ones had, unless they do not fit or something shares that memory.
/// `options` say how values are held otherwise. After a failure, the arrays that were to move may
/// be zeros until the next update.
HOSTLINK_API std::size_t update(std::span<const stored_array> stored,
                                std::span<const array_ref> from, const stash_options& options = {});

struct store_usage {
  /// The host memory that the arrays keep. Values in a file take none.
  std::size_t held_bytes = 0;
  std::size_t pinned_bytes = 0;
};

/// Counts each block of memory once. Does not block.
[[nodiscard]] HOSTLINK_API store_usage usage_of(std::span<const stored_array> arrays);

}  // namespace hostlink
