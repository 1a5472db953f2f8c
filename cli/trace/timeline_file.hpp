#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "output.hpp"
#include "trace/event.hpp"

namespace hostlink::cli {

/// Writes Chrome trace events, which Perfetto opens, as they come.
class timeline_file {
 public:
  explicit timeline_file(const std::string& path) : file_(path) {}

  void add_process(int pid, std::string_view command);
  void add(int pid, const trace_event& event, std::string_view label);
  /// Throws if any write failed.
  void finish();

 private:
  void append(const std::string& entry);
  void flush();

  result_file file_;
  std::string pending_ = R"({"displayTimeUnit":"ns","traceEvents":[)";
  bool empty_ = true;
  std::exception_ptr failure_;
  std::set<std::pair<int, std::uint64_t>> named_tracks_;
};

}  // namespace hostlink::cli
