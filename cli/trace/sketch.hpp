#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "trace/event.hpp"

namespace hostlink::cli {

/// A timeline that stays small enough to draw: as a run grows, neighbouring events merge.
class sketch {
 public:
  void add(int pid, const trace_event& event, std::string_view label);
  /// As SVG; empty if nothing happened on a GPU.
  std::string draw();

 private:
  struct span : interval {
    double busy_seconds = 0;
    std::size_t events = 1;
    std::string label;  ///< Of the first.
  };
  enum class row_kind { host, upload, download, other_copy, kernel, fault };

  static row_kind row_of(const trace_event& event);
  /// Leaves at most about `most` spans in `whole`.
  static void merge(std::vector<span>& spans, std::size_t most, interval whole);

  /// By process, device and kind.
  std::map<std::tuple<int, std::uint32_t, row_kind>, std::vector<span>> rows_;
  interval whole_{INT64_MAX, INT64_MIN};
  interval active_{INT64_MAX, INT64_MIN};
  bool cut_short_ = false;
};

}  // namespace hostlink::cli
