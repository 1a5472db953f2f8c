#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "driver/emulated/work_queue.hpp"

namespace hostlink::detail {

/// The work that a stream has captured, with that of the streams that were forked from it.
class emulated_capture {
 public:
  /// The nodes that a stream's next work follows, or that an event stands for.
  using tips = std::vector<std::size_t>;

  [[nodiscard]] std::uint64_t id() const { return id_; }
  tips add(work_queue::operation work, tips after, bool is_forked);

  /// Whether all work comes before these nodes, as it must when the capture ends.
  [[nodiscard]] bool ends_at(const tips& last) const;
  /// The work in an order that its edges allow. The forked streams' runs as early as it can, or
  /// as late, so that a missing edge shows.
  [[nodiscard]] std::vector<work_queue::operation> in_order(bool forks_first) const;

 private:
  struct node {
    work_queue::operation work;
    tips after;
    bool is_forked;
  };

  static inline std::atomic<std::uint64_t> begun{0};

  std::uint64_t id_ = ++begun;
  std::vector<node> nodes_;
};

}  // namespace hostlink::detail
