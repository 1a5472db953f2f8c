#pragma once

#include <hostlink/api.hpp>
#include <hostlink/transfer.hpp>

#include <chrono>
#include <memory>
#include <utility>

namespace hostlink {

namespace detail {
struct background_save;
}

/// A handle to a save in the background. Dropping it neither blocks nor cancels. Thread-safe.
///
/// A failure that none of these calls has thrown is thrown by the next save, or by a load of the
/// same path. Failing those it is printed at exit, and an exit status of 0 becomes 1. A normal exit
/// waits for the save.
class HOSTLINK_API saving {
 public:
  /// A save that is already done.
  saving() noexcept = default;
  explicit saving(std::shared_ptr<detail::background_save> state) noexcept
      : state_(std::move(state)) {}

  /// Whether the files are on the disk. Does not block. Throws if the save failed.
  [[nodiscard]] bool done() const { return wait_for({}); }
  /// Blocks until the files are on the disk. Throws if the save failed.
  void wait() const { static_cast<void>(wait_for(std::chrono::nanoseconds::max())); }
  /// As `wait`, but gives up after `timeout` and returns false. The save goes on.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const;

  /// The copy of the device arrays, for the other streams to follow if the save was given one.
  [[nodiscard]] transfer snapshot() const;

 private:
  std::shared_ptr<detail::background_save> state_;
};

}  // namespace hostlink
