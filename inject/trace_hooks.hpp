// How the tracer hears of what a program does behind CUDA's back. `hostlink trace` preloads the
// library that defines the one instance.
#pragma once

#include <atomic>

namespace hostlink::inject {

struct trace_hooks {
  /// Runs before `_exit`, perhaps in a signal handler or a child of `vfork`.
  std::atomic<void (*)()> before_exit{nullptr};
  /// Runs before the program's first call that takes CUPTI for itself.
  std::atomic<void (*)()> before_profiler{nullptr};
  std::atomic<bool> has_profiler{false};
};

inline constexpr const char* trace_hooks_symbol = "hostlink_trace_hooks";

}  // namespace hostlink::inject
