#pragma once

#include <nvtx3/nvToolsExt.h>

namespace hostlink::detail {

/// Names this thread's time in a profiler such as Nsight Systems, and costs next to nothing in
/// none.
class profiler_range {
 public:
  explicit profiler_range(const char* name) {
    // NVTX fills a table at its first call, which its other calls read with no lock.
    [[maybe_unused]] static const bool initialized = [] {
      nvtxInitialize(nullptr);
      return true;
    }();
    nvtxRangePushA(name);
  }
  profiler_range(const profiler_range&) = delete;
  profiler_range& operator=(const profiler_range&) = delete;
  ~profiler_range() { nvtxRangePop(); }
};

}  // namespace hostlink::detail
