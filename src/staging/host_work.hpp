#pragma once

#include <cstddef>

#include "base/tuning.hpp"

namespace hostlink::detail {

/// What workers do to a slot: the one thing that varies between staged transfers.
class host_work {
 public:
  host_work() = default;
  host_work(const host_work&) = delete;
  host_work& operator=(const host_work&) = delete;
  virtual ~host_work() = default;

  /// Fills `slot` with, or drains it of, the transfer's `bytes` from `offset` on. `slot` is null
  /// from host to host. Runs on many threads at once, on disjoint pieces in any order, and must
  /// make no CUDA call. Throwing fails the transfer.
  virtual void run(std::size_t offset, std::byte* slot, std::size_t bytes) const = 0;
  /// The same, when the workers are ahead of the device, and have time to spare it some.
  virtual void run_at_leisure(std::size_t offset, std::byte* slot, std::size_t bytes) const {
    run(offset, slot, bytes);
  }

  /// The largest piece that suits the work. A power of two.
  [[nodiscard]] virtual std::size_t max_piece_bytes() const { return tuning::max_piece_bytes; }
};

}  // namespace hostlink::detail
