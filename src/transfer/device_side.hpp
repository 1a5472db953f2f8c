// The stream's share of a staged transfer.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "driver/driver.hpp"
#include "plan/route.hpp"
#include "plan/segment.hpp"
#include "staging/host_work.hpp"
#include "staging/lane.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// A transfer for the staged route.
struct staged_request {
  stream_enqueuer& device;  ///< It knows the stream.
  direction way = direction::upload;
  std::size_t bytes = 0;
  std::unique_ptr<const host_work> work;
  /// Says where each of the packed bytes is on the device.
  std::shared_ptr<const segment_list> segments;
  work_kind kind = work_kind::memory;
  /// With a file, hears often, on the calling thread, how many of `bytes` are done. It may throw.
  std::function<void(std::size_t)> watch = nullptr;
};

/// Enqueues every counter operation and copy of `staged`.
void enqueue_device_side(const staged_request& request, lane& through, const job& staged);

/// Does both sides on the calling thread. With no pinned memory there are no counters, so this
/// waits for the stream.
void copy_without_lane(const staged_request& request);

}  // namespace hostlink::detail
