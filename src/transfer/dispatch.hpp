#pragma once

#include <hostlink/stream.hpp>

#include <memory>
#include <optional>

#include "driver/driver.hpp"
#include "transfer/batch.hpp"
#include "transfer/progress_meter.hpp"
#include "transfer/route.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

/// Sends each segment of a batch by its route, in one stream. Run or start it once.
class dispatch {
 public:
  /// `device`, if given, is the one whose stream 0 is meant, in place of the current device.
  dispatch(batch work, stream_ref stream, std::optional<int> device = std::nullopt);

  /// Blocks until the bytes have arrived.
  void run();
  /// Has `progress` called on this thread, now and then, with the bytes of files that have been
  /// read or written and their total. If it throws, the transfer stops.
  dispatch& reporting_to(progress_function progress);
  /// Does not wait for the stream. Null if nothing is left in flight. Refuses files.
  std::shared_ptr<transfer_state> start();
  /// The same, but with a file it blocks until that has been read or written without fault.
  std::shared_ptr<transfer_state> start_after_files();
  /// For a caller who will wait, but in a way of its own: a small copy on an idle stream is done
  /// here and now, and any other is started.
  std::shared_ptr<transfer_state> run_or_start();

 private:
  [[nodiscard]] route route_of(const segment& each, bool blocking) const;
  void refuse_to_block_in_capture() const;
  bool run_unstaged(bool stream_is_idle);
  void enqueue_direct(const segment& each) const;
  std::shared_ptr<transfer_state> enqueue_staged(direction way, segment_list segments);
  std::shared_ptr<transfer_state> enqueue_files(direction way, segment_list segments,
                                                progress_meter& meter);
  std::shared_ptr<transfer_state> enqueue_all();

  batch work_;
  bound_stream stream_;
  bool captured_ = false;
  progress_function progress_;
};

}  // namespace hostlink::detail
