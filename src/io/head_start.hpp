#pragma once

#include <atomic>
#include <cstddef>
#include <list>

#include "base/waiting.hpp"
#include "driver/shareable_stream.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {

/// Reads parts of a large load while its caller does other work, such as allocating the rest. The
/// reading gets the other threads, since allocators choose their pools by the calling one.
/// Destroying it stops the reading, and each batch's owners keep the arrays for whatever the stream
/// still has.
class head_start {
 public:
  explicit head_start(stream_ref stream) : stream_(stream) {}

  /// Starts to read a part. Returns false if no thread can be started.
  bool add(batch work);

  /// Reads `rest`, and returns when every part has arrived. `progress` hears of them as one.
  void finish_with(batch rest, const progress_function& progress);

 private:
  struct part {
    part(batch work, bound_stream callers);

    // The allocator may have promised a part's arrays to work that the caller's stream has by then.
    shareable_stream stream;
    transfer_plan plan;
    std::atomic<std::size_t> done{0};
    background_task reading;
  };

  stream_ref stream_;
  std::list<part> parts_;
};

}  // namespace hostlink::detail
