#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/backoff.hpp"
#include "driver/pooled_event.hpp"
#include "memory/in_flight.hpp"
#include "memory/pinned_region.hpp"
#include "staging/lane.hpp"

namespace hostlink::detail {

/// One device's lanes, made on demand and lent to one enqueueing thread at a time. Thread-safe.
class lane_set {
  struct entry;

 public:
  /// Exclusive use of a lane for enqueueing.
  class lease {
   public:
    lease(lane_set& owner, entry& held, std::uint64_t stream_id, work_kind kind,
          std::shared_ptr<completion> predecessor);
    lease(const lease&) = delete;
    lease& operator=(const lease&) = delete;
    ~lease();

    [[nodiscard]] lane& get() const;
    /// Another stream's transfer that is still in the lane, and that this stream must wait for.
    [[nodiscard]] completion* predecessor() const { return predecessor_.get(); }
    /// Whether the device has left the ring, whatever else its stream has to do.
    [[nodiscard]] bool is_vacant() const;
    /// Call once `last` is fully enqueued. Otherwise the lane must be left as it was found.
    void commit(std::shared_ptr<completion> last) { last_ = std::move(last); }

   private:
    lane_set& owner_;
    entry& held_;
    std::uint64_t stream_id_;
    work_kind kind_;
    std::shared_ptr<completion> predecessor_;
    std::shared_ptr<completion> last_;
  };

  explicit lane_set(int device) : device_(device) {}

  /// In order of preference: the stream's own lane, an idle one, a new one, the one that was
  /// enqueued longest ago. Blocks only while other threads hold them all. Null if there is no
  /// lane and none can be pinned. Work on files holds its lane throughout, and so may take
  /// only some of them. If it `reads_ahead` of its stream, it prefers a vacant lane to its own.
  std::unique_ptr<lease> acquire(std::uint64_t stream_id, work_kind kind, bool reads_ahead);

  /// The newest transfer of each lane that has unfinished jobs.
  std::vector<std::shared_ptr<completion>> unfinished();

 private:
  struct entry {
    entry(pinned_claim claim, int device);

    [[nodiscard]] bool is_vacant() const { return !last || last->ended(); }

    pinned_region memory;
    lane staging;
    bool held = true;
    std::uint64_t stream_id = 0;
    std::shared_ptr<completion> last;
    /// After all the device's work at some time since the lane was retired.
    std::unique_ptr<pooled_event> fence;
  };

  template <class Predicate>
  entry* take(Predicate predicate);
  std::pair<entry*, bool> find(std::uint64_t stream_id, bool reads_ahead,
                               std::unique_lock<std::mutex>& lock);
  entry* restore_one();
  entry* grow(std::unique_lock<std::mutex>& lock);

  int device_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<entry> entries_;  // In the order in which they were last returned.
  std::size_t growing_ = 0;
  std::size_t with_files_ = 0;
  clock::time_point next_attempt_;
};

}  // namespace hostlink::detail
