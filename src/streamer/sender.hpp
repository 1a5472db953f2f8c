#pragma once

#include <hostlink/stream.hpp>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/waiting.hpp"
#include "streamer/group_source.hpp"
#include "streamer/placement.hpp"

namespace hostlink::detail {

/// Sends groups to the device, one after another and in a stream of its own. A group that waits for
/// some room's last users therefore does so for all later groups too.
class sender {
 public:
  struct errand {
    const group_source* source = nullptr;
    std::byte* room = nullptr;
    /// The last uses of what was in that room.
    std::vector<std::shared_ptr<pooled_event>> after{};
    std::shared_ptr<arrival> result{};
  };

  /// Reading a file blocks, so a sender that `reads_files` has a thread.
  sender(int device, bool reads_files);
  sender(const sender&) = delete;
  sender& operator=(const sender&) = delete;
  ~sender() { stop(); }

  [[nodiscard]] bound_stream bound() const { return {stream_.device(), stream_.get()}; }

  /// A failure goes to the errand's `result`. One thread calls this at a time.
  void send(errand next);
  /// Returns once nothing more is enqueued. Errands that had not begun are left undone.
  void stop();

 private:
  void run(const errand& due);
  void serve();

  stream stream_;
  /// Of the errands that have begun, the last uses that the stream has yet to wait for.
  std::vector<std::shared_ptr<pooled_event>> owed_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<errand> queue_;
  bool stopping_ = false;
  std::optional<background_task> thread_;
};

}  // namespace hostlink::detail
