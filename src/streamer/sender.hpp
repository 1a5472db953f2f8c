#pragma once

#include <hostlink/stream.hpp>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/waiting.hpp"
#include "streamer/group_source.hpp"
#include "streamer/placement.hpp"

namespace hostlink::detail {

/// Returns once the sending's event has been recorded, or it has failed.
void wait_until_enqueued(const arrival& sending);

/// Sends groups to the device in streams of its own, which take turns. A group waits for its own
/// hazards, and for those of all earlier groups.
class sender {
 public:
  /// Work that may still touch some room of the buffer.
  struct hazards {
    std::vector<std::shared_ptr<pooled_event>> uses{};
    std::vector<std::shared_ptr<const arrival>> sendings{};
  };
  struct errand {
    std::vector<group_source::delivery> groups{};
    hazards after{};
    std::shared_ptr<arrival> result{};
    /// The room of the groups that it evicts.
    std::vector<std::span<std::byte>> evicted{};
    /// Whether the caller waits for it next, and so gains nothing from a thread.
    bool is_awaited = false;
  };

  /// Each stream has a thread, since enqueuing a group takes as long as several of the caller's
  /// launches. Reading a file blocks, so a sender that `reads_files` has more than one.
  sender(int device, bool reads_files);

  [[nodiscard]] bool reads_files() const { return lines_.size() > 1; }
  /// The first of the streams.
  [[nodiscard]] bound_stream bound() const { return lines_.front().bound(); }
  /// Makes every later group follow the work that is now in `other`.
  void follow(bound_stream other) const;
  /// Makes the first stream follow the work that is now in the others.
  void join() const;

  /// A failure goes to the errand's `result`. One thread calls this at a time.
  void send(errand next);
  /// Returns once nothing more is enqueued. Errands that had not begun are left undone.
  void stop();

 private:
  /// One stream, which runs its errands in order.
  class line {
   public:
    explicit line(int device);
    line(const line&) = delete;
    line& operator=(const line&) = delete;
    ~line() { stop(); }

    [[nodiscard]] bound_stream bound() const { return {stream_.device(), stream_.get()}; }
    void send(errand next);
    void stop();

    /// The hazards of the errands since this line's last.
    hazards passed_by;

   private:
    [[nodiscard]] bool is_idle();
    void wait_for_owed();
    void run(const errand& due);
    void serve();

    stream stream_;
    /// Of the errands that have begun, the hazards that the stream has yet to wait for.
    hazards owed_;
    std::mutex mutex_;
    std::condition_variable changed_;
    /// An errand stays at the front while the thread runs it.
    std::deque<errand> queue_;
    bool stopping_ = false;
    std::optional<background_task> thread_;
  };

  std::deque<line> lines_;
  std::size_t errands_ = 0;
};

}  // namespace hostlink::detail
