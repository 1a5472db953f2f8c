#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "trace/coverage.hpp"
#include "trace/model_load.hpp"
#include "trace/totals.hpp"

namespace hostlink::cli {

/// Adds one process's events to the totals, in bounded memory. Counts and bytes are exact. Times
/// that depend on other events are worked out in windows, and may be a little off where two meet.
class process_analysis {
 public:
  explicit process_analysis(trace_totals& totals)
      : totals_(totals), model_load_(totals.model_loads) {}

  /// For one that synchronises with the default stream, or is it.
  void note_stream(std::uint32_t stream, bool is_default);
  void add(const trace_event& event);
  void finish();

 private:
  struct device_time {
    coverage compute;
    coverage link;
    coverage faults;
  };
  /// Time in which nothing overlapped, in the default stream and in those that wait for it.
  struct exposed_time {
    tally copies;
    double compute = 0;
  };
  /// What has been given back, and not yet asked for again.
  struct returned {
    std::uint64_t count = 0;
    double seconds = 0;
  };

  void settle(std::size_t count);
  void settle_call(const trace_event& call, const coverage& busy);
  void settle_copy(const trace_event& copy, const device_time& device);
  exposed_time* exposed_in(std::uint32_t stream);

  trace_totals& totals_;
  model_load_watch model_load_;
  std::vector<trace_event> pending_;
  std::optional<interval> active_;
  std::map<std::uint32_t, bool> tied_streams_;
  std::unordered_map<std::uint32_t, std::int64_t> thread_busy_until_;
  std::uint64_t threads_at_once_ = 0;
  std::unordered_map<std::uint32_t, double> copy_calls_;  // By correlation, for one window.
  exposed_time in_default_;
  exposed_time in_blocking_;
  returned unpinned_;
  returned freed_;
};

}  // namespace hostlink::cli
