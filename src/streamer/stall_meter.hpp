#pragma once

#include <hostlink/event.hpp>
#include <hostlink/streamer.hpp>

#include <cstddef>
#include <deque>
#include <memory>

#include "streamer/placement.hpp"

namespace hostlink::detail {

/// Compares when streams were ready for their groups with when those arrived. It never waits.
class stall_meter {
 public:
  explicit stall_meter(std::size_t pass_bytes) : pass_bytes_(pass_bytes) {}

  /// Both events have been recorded.
  void add(event wanted, std::shared_ptr<const arrival> sending);
  /// Takes in the turns that the device has reached.
  void update();

  [[nodiscard]] double stalled_seconds() const { return stalled_seconds_; }
  [[nodiscard]] streamer_limit limit() const;

 private:
  struct pending_turn {
    event wanted;
    std::shared_ptr<const arrival> sending;
  };
  struct timed_turn {
    std::size_t bytes;
    bool stalled;
  };

  std::size_t pass_bytes_;
  std::deque<pending_turn> pending_;
  std::deque<timed_turn> last_pass_;
  std::size_t last_pass_bytes_ = 0;
  double stalled_seconds_ = 0;
};

}  // namespace hostlink::detail
