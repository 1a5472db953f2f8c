#pragma once

#include <cstddef>
#include <memory>

#include "plan/context.hpp"
#include "plan/segment.hpp"
#include "staging/staged_work.hpp"

namespace hostlink::detail {

/// The host's side of copying segments that all go the same way.
class segment_copy final : public host_work {
 public:
  segment_copy(direction way, std::shared_ptr<const segment_list> segments, std::size_t total_bytes,
               const plan_context& context);

  void run(std::size_t offset, std::byte* slot, std::size_t bytes) const override;
  void run_at_leisure(std::size_t offset, std::byte* slot, std::size_t bytes) const override;
  [[nodiscard]] std::size_t max_piece_bytes() const override;

 private:
  void move(std::size_t offset, std::byte* slot, std::size_t bytes, bool demote) const;

  direction way_;
  std::shared_ptr<const segment_list> segments_;
  std::size_t total_bytes_;
  bool through_cache_;  // Whether an upload fills the ring with ordinary stores.
  bool may_demote_;
  bool demotes_;  // Even when the device is waiting.
};

}  // namespace hostlink::detail
