#pragma once

#include <hostlink/stream.hpp>

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "driver/driver.hpp"
#include "plan/batch.hpp"
#include "plan/route.hpp"
#include "staging/stream_enqueuer.hpp"
#include "transfer/progress_meter.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// Sends each segment of a batch by its route, in one stream. Run or start it once.
class dispatch {
 public:
  /// `device`, if given, is the one whose stream 0 is meant, in place of the current device.
  dispatch(batch work, stream_ref stream, std::optional<int> device = std::nullopt);
  dispatch(const dispatch&) = delete;
  dispatch& operator=(const dispatch&) = delete;

  /// Has `progress` called on this thread, now and then, with the bytes of files that have been
  /// read or written and their total. If it throws, the transfer stops.
  dispatch& reporting_to(progress_function progress);

  /// Blocks until the bytes have arrived.
  void run();
  /// Does not wait for the stream. Null if nothing is left in flight. Refuses what can fail on its
  /// data.
  std::shared_ptr<transfer_state> start();
  /// The same, but blocks until such work has succeeded.
  std::shared_ptr<transfer_state> start_once_safe();
  /// For a caller who will wait, but in a way of its own: a small copy on an idle stream is done
  /// here and now, and any other is started.
  std::shared_ptr<transfer_state> run_or_start();

 private:
  void follow_other_devices();
  void refuse_to_block_in_capture() const;
  void enqueue_direct(const segment& each);
  void enqueue_staged(direction way, segment_list segments);
  void enqueue_files(direction way, segment_list segments, progress_meter& meter);
  void enqueue_relayed(segment_list segments);
  void mark_end();
  void enqueue_by_route();
  void enqueue_all();
  void wait_for_all();

  batch work_;
  bound_stream stream_;
  bool captured_;
  stream_enqueuer device_;
  /// Of other devices: the enqueuers of relays, and the default streams that are kept in order.
  std::list<stream_enqueuer> other_enqueuers_;
  std::vector<bound_stream> other_streams_;
  progress_function progress_;
  /// In the stream's order, so the last one's end is the end of all.
  std::vector<std::shared_ptr<transfer_state>> parts_;
};

}  // namespace hostlink::detail
