#pragma once

#include <hostlink/stored_array.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "store/checksums.hpp"
#include "store/holding.hpp"
#include "transfer/survey.hpp"

namespace hostlink::detail {

/// What the copies of a `stored_array` share: which values it has now. Thread-safe.
class stored_state {
 public:
  struct current_values {
    /// While this is kept, an overwrite leaves its bytes alone.
    array_ref array;
    /// An overwrite that may still be filling them.
    transfer arriving;
    /// That of a device array with these values, if it is known.
    checksum sum = std::nullopt;
  };

  /// Keeps every other thread from the array while its values are replaced.
  class rewrite {
   public:
    explicit rewrite(stored_state& state) : state_(state), lock_(state.mutex_) {}

    /// The values' memory, for work in `stream` to overwrite. Empty if anything shares it.
    held_room room(bound_stream stream);
    /// Returns the values that were replaced.
    array_ref finish(array_ref values, checksum sum);

   private:
    stored_state& state_;
    std::unique_lock<std::mutex> lock_;
  };

  stored_state(array_ref values, array_ref form, const stash_options& options);

  static stored_state& of(const stored_array& array);
  /// For values in memory, whose form it keeps.
  static stored_array new_array(const array_ref& values, const stash_options& options);

  [[nodiscard]] const array_ref& form() const { return form_; }
  [[nodiscard]] const stash_options& options() const { return options_; }
  /// Rises with each overwrite.
  [[nodiscard]] std::uint64_t version() const { return version_.load(); }
  [[nodiscard]] current_values current() const;
  /// The current values, for work that is enqueued in `stream` after this call.
  [[nodiscard]] array_ref values_for(bound_stream stream) const;

  transfer overwrite(const array_ref& from, stream_ref stream);
  /// Leaves the values raw, and never waits for `from`. If they cannot be written where they are,
  /// `blank` gives others of a form, which nothing shares.
  transfer overwrite_raw(const array_ref& from, bound_stream stream,
                         const std::function<array_ref(const array_ref&)>& blank);
  void note_checksum(checksum sum);

 private:
  /// It needs `mutex_`.
  [[nodiscard]] bool is_shared() const;
  std::optional<transfer> overwrite_in_place(const array_ref& from, bound_stream stream);

  array_ref form_;
  stash_options options_;
  mutable std::mutex mutex_;
  current_values current_;
  std::atomic<std::uint64_t> version_{0};
};

/// Gives the destinations of the arrays from `first` on, which have those `forms`.
using destination_source =
    std::function<std::vector<array_ref>(std::size_t first, std::span<const array_ref> forms)>;

/// Reads arrays in batches that double, and asks for each batch's destinations while the one before
/// it moves. The caller keeps that memory alive.
transfer read_in_batches(std::span<const stored_array> arrays,
                         const destination_source& destinations, bound_stream stream, caller who);

}  // namespace hostlink::detail
