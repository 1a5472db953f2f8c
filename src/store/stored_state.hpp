#pragma once

#include <hostlink/stored_array.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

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
  };

  stored_state(array_ref values, array_ref form, const stash_options& options);

  static stored_state& of(const stored_array& array);

  [[nodiscard]] const array_ref& form() const { return form_; }
  [[nodiscard]] const stash_options& options() const { return options_; }
  /// Rises with each overwrite.
  [[nodiscard]] std::uint64_t version() const { return version_.load(); }
  [[nodiscard]] current_values current() const;
  /// The current values, for work that is enqueued in `stream` after this call.
  [[nodiscard]] array_ref values_for(bound_stream stream) const;

  transfer overwrite(const array_ref& from, stream_ref stream);

 private:
  std::optional<transfer> overwrite_in_place(const array_ref& from, bound_stream stream);

  array_ref form_;
  stash_options options_;
  mutable std::mutex mutex_;
  current_values current_;
  std::atomic<std::uint64_t> version_{0};
};

/// Reads each array into the device memory that `allocator` gives for it, in batches that double.
/// Each batch is allocated while the one before it moves. The caller keeps that memory alive.
transfer read_as_allocated(std::span<const stored_array> arrays, const device_allocator& allocator,
                           stream_ref stream);

}  // namespace hostlink::detail
