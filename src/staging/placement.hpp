#pragma once

#include "base/backoff.hpp"
#include "base/numa.hpp"

namespace hostlink::detail {

/// Keeps one thread near the memory that it works on.
class placement {
 public:
  // A new thread has its creator's mask, which may be a single core.
  explicit placement(int threads) : threads_(threads) { run_near(no_node, threads); }

  void prefer(int node) {
    if (node == node_ || clock::now() < stay_until_) return;
    run_near(node, threads_);
    node_ = node;
    stay_until_ = clock::now() + tuning::node_dwell;
  }

 private:
  int threads_;
  int node_ = no_node;
  clock::time_point stay_until_;
};

}  // namespace hostlink::detail
