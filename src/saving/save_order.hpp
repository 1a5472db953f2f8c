// Which of the device's work a save's values come after, and which they come before.
#pragma once

#include <hostlink/stream.hpp>

#include <functional>
#include <list>
#include <optional>
#include <set>
#include <span>

#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "saving/file_plan.hpp"

namespace hostlink::detail {

/// Has all later work on some devices, in any stream, wait for all the work that they have now. The
/// host does not wait, unless the driver is older than CUDA 12.5.
class device_fence {
 public:
  explicit device_fence(const std::set<int>& devices);

  /// Blocks until the earlier work is done. An empty stream may seem idle before then.
  void wait() const;

 private:
  std::list<pooled_event> earlier_;
};

class save_order {
 public:
  /// Binds stream 0 to the device of the first array that is on one, and throws if the stream is
  /// capturing. `every_stream` is as in `save_options`.
  save_order(std::span<const file_plan> files, stream_ref stream, std::optional<bool> every_stream);

  [[nodiscard]] bound_stream stream() const { return stream_; }

  /// Blocks until the earlier work is done.
  void wait_for_earlier_work() const;
  /// Has new work in the stream follow the earlier work, and calls `read_host_arrays`. It first
  /// waits for that work only if the device may write one of those arrays.
  void follow_earlier_work(const std::function<void()>& read_host_arrays) const;
  /// Has later work follow what is now in the stream. Blocks only if an array is in managed memory,
  /// which the host may write next.
  void hold_later_work() const;

 private:
  bound_stream stream_;
  /// The stream's device, and those of the arrays.
  std::set<int> devices_;
  std::set<int> fenced_;
  bool device_may_write_host_ = false;
  bool has_managed_ = false;
};

}  // namespace hostlink::detail
