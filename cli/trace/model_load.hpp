#pragma once

#include <cstdint>
#include <set>

#include "trace/totals.hpp"

namespace hostlink::cli {

/// Tells a model's weights from batches: they are many pageable uploads of several sizes in a row,
/// with nothing coming back and little computed between them.
class model_load_watch {
 public:
  /// Adds each such run of uploads to `found`.
  explicit model_load_watch(tally& found) : found_(found) {}

  /// Takes a process's events in the order of their starts.
  void add(const trace_event& event) {
    if (event.what == trace_event::kind::kernel) {
      compute_seconds_ += event.seconds();
      if (compute_seconds_ > detail::tuning::model_load_compute_share * run_.seconds) end_run();
    } else if (event.crosses_link() && event.way == copy_way::download) {
      end_run();
    } else if (event.crosses_link() && event.memory == copy_memory::pageable) {
      run_.add(event.bytes, event.seconds());
      if (sizes_.size() < detail::tuning::least_model_sizes) sizes_.insert(event.bytes);
    }
  }

  void end_run() {
    namespace tuning = detail::tuning;
    if (run_.count >= tuning::least_model_tensors && run_.bytes >= tuning::least_model_bytes &&
        sizes_.size() >= tuning::least_model_sizes) {
      found_.count += run_.count;
      found_.bytes += run_.bytes;
      found_.seconds += run_.seconds;
    }
    run_ = {};
    sizes_.clear();
    compute_seconds_ = 0;
  }

 private:
  tally& found_;
  tally run_;
  std::set<std::uint64_t> sizes_;
  double compute_seconds_ = 0;
};

}  // namespace hostlink::cli
