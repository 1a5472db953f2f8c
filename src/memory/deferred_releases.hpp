#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>

#include "memory/in_flight.hpp"

namespace hostlink::detail {

/// Releases that wait for copies to end. They run on threads that call in; none has a thread of its
/// own. Thread-safe.
class deferred_releases {
 public:
  using action = std::function<void()>;

  /// Runs `release` now if no copy is in flight on `range`, and otherwise keeps it for later.
  void release_or_defer(address_range range, action release);
  /// Runs the releases whose copies have ended.
  void collect();
  /// Waits for the oldest release's copies and runs it. Returns false if there is none.
  bool wait_for_one();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct item {
    pending_copies copies;
    std::size_t bytes;
    action release;
  };
  void run(item& due);

  std::mutex mutex_;
  std::list<item> items_;
  std::atomic<std::size_t> bytes_{0};
};

/// The releases that wait for the whole device, and so are run only by one another and by `trim`.
deferred_releases& deferred_frees();

/// Runs one of those once hostlink's copies on `range` have ended, and any others that are due.
void free_after_copies(address_range range, deferred_releases::action release);

}  // namespace hostlink::detail
