#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

#include "base/waiting.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {

/// Reads the first arrays of a large load while the rest are still being allocated. The reading
/// gets the other thread, since allocators choose their pools by the calling one. Destroying it
/// stops the reading, and its plan's owners keep the arrays for whatever the stream still has.
class head_start {
 public:
  /// Throws `std::system_error` if no thread can be started.
  head_start(transfer_plan plan, bound_stream stream)
      : plan_(std::move(plan)), reading_("hostlink-load", [this, stream] {
          submit(plan_, stream,
                 {caller::waits, [this](std::size_t done, std::size_t) { done_ = done; }});
        }) {}

  /// Reads `rest`, and returns when both parts have arrived. `progress` hears of them as one.
  void finish_with(batch rest, bound_stream stream, const progress_function& progress) {
    run(std::move(rest), stream.ref(), [&](std::size_t done, std::size_t total) {
      done == total ? reading_.wait() : static_cast<void>(reading_.done());
      if (progress) progress(done + done_.load(), total + plan_.file_bytes());
    });
    reading_.wait();
  }

 private:
  transfer_plan plan_;
  std::atomic<std::size_t> done_{0};
  background_task reading_;
};

}  // namespace hostlink::detail
