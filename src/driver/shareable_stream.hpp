#pragma once

#include <hostlink/stream.hpp>

#include <map>

#include "base/process.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// A caller's stream in a form that other threads can enqueue in. That is the stream itself, but
/// for a per-thread stream, whose handle means another stream to them. A stand-in then follows its
/// earlier work, and its later work follows the stand-in once this object is gone.
class shareable_stream {
 public:
  explicit shareable_stream(bound_stream callers) : callers_(callers), shared_(callers) {
    if (!is_stream(callers.handle, default_stream::per_thread)) return;
    thread_local std::map<int, stream> stand_ins;
    shared_.handle = stand_ins.try_emplace(callers.device, stream_options{.device = callers.device})
                         .first->second.get();
    driver::get().wait_stream(shared_, callers_);
  }
  shareable_stream(const shareable_stream&) = delete;
  shareable_stream& operator=(const shareable_stream&) = delete;
  ~shareable_stream() {
    if (shared_.handle == callers_.handle) return;
    process::clean_up([&] { driver::get().wait_stream_or_sync(callers_, shared_); });
  }

  [[nodiscard]] bound_stream get() const { return shared_; }

 private:
  bound_stream callers_;
  bound_stream shared_;
};

}  // namespace hostlink::detail
