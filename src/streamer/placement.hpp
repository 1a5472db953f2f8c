#pragma once

#include <hostlink/event.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "driver/pooled_event.hpp"

namespace hostlink::detail {

/// One sending of a group, or of several small ones. The thread that enqueues its copies sets
/// `enqueued`.
struct arrival {
  explicit arrival(int device) : arrived({.timing = true, .device = device}) {}

  event arrived;
  std::promise<void> promise;
  /// Ready once `arrived` has been recorded, with the reason if the group will not arrive whole.
  std::shared_future<void> enqueued = promise.get_future().share();
  /// Set once any of its groups has lost its room. A group that is sent alone then need not be.
  std::atomic<bool> cancelled{false};
  std::size_t bytes = 0;
  /// Whether any of its groups has had a lease.
  bool used = false;
  /// The id of the stream that was last made to wait for it.
  std::optional<std::uint64_t> awaited_in;
};

/// The group of a placement that is lent out.
inline constexpr std::size_t no_group = SIZE_MAX;

/// A group that has room in the buffer.
struct placement {
  std::size_t group = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  /// The group's `version` before it was sent.
  std::uint64_t version = 0;
  std::shared_ptr<arrival> sending{};
  std::size_t leases = 0;
  /// For each stream's id, an event after the last lease there.
  std::map<std::uint64_t, std::shared_ptr<pooled_event>> last_uses{};
};

inline bool is_leased(const placement& each) { return each.leases > 0; }

}  // namespace hostlink::detail
