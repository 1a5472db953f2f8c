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
  explicit stall_meter(std::size_t groups_in_pass) : groups_in_pass_(groups_in_pass) {}

  /// Both events have been recorded.
  void add(event wanted, std::shared_ptr<const arrival> sending, std::size_t bytes);
  /// Takes in the turns that the device has reached.
  void update();

  [[nodiscard]] double stalled_seconds() const { return stalled_seconds_; }
  [[nodiscard]] streamer_limit limit() const;

 private:
  struct pending_turn {
    event wanted;
    std::shared_ptr<const arrival> sending;
    std::size_t bytes;
  };
  struct timed_turn {
    std::size_t bytes;
    bool stalled;
  };

  std::size_t groups_in_pass_;
  std::deque<pending_turn> pending_;
  std::deque<timed_turn> last_pass_;
  double stalled_seconds_ = 0;
};

}  // namespace hostlink::detail
