#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "trace/analysis.hpp"
#include "trace/sketch.hpp"
#include "trace/timeline_file.hpp"
#include "trace/totals.hpp"

namespace hostlink::cli {

/// All that is kept of a traced run.
struct recording {
  trace_totals totals;
  std::optional<sketch> picture;
  std::unique_ptr<timeline_file> timeline;
  /// When the first process started CUDA. Events count from it.
  std::optional<std::int64_t> origin;
};

/// Reads what one process sends into a recording.
class process_reader {
 public:
  process_reader(recording& into, int pid) : into_(into), pid_(pid), analysis_(into.totals) {}

  /// A line may be cut anywhere. One that makes no sense counts as a dropped record.
  void feed(std::string_view bytes);
  void finish();

 private:
  class fields;
  bool read_line(fields& line);
  bool read_event(std::string_view word, fields& line);
  void begin(fields& line);
  void keep(const trace_event& event, std::string_view label);

  recording& into_;
  int pid_;
  process_analysis analysis_;
  std::string unfinished_line_;
  std::optional<traced_process> process_;
  std::optional<std::size_t> place_in_list_;
  std::unordered_map<std::uint32_t, std::string> names_;
};

}  // namespace hostlink::cli
