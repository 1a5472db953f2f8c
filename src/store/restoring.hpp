#pragma once

#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "plan/plan.hpp"
#include "store/block_schedule.hpp"
#include "transfer/survey.hpp"

namespace hostlink::detail {

/// The steps that copy stored values, or any parts of them, into given arrays. It keeps the values
/// alive and unchanged. Thread-safe.
///
/// A packed part with no gaps crosses the link packed, if a kernel can reach its destination. The
/// workers unpack any other, and the run then blocks, as it does for values in a file.
class restoring {
 public:
  /// Each destination has been checked against its source. Types that differ are converted.
  restoring(std::span<const array_ref> into, std::span<const array_ref> sources, stream_ref stream);

  transfer run(stream_ref stream, caller who) const;

 private:
  struct pairs {
    std::vector<array_ref> dst;
    std::vector<array_ref> src;

    void add(const array_ref& to, const array_ref& from);
    void copy_now(bound_stream stream) const;
  };
  /// The packed bytes that lie in one kind of memory.
  struct packed_leg {
    std::shared_ptr<block_schedule> schedule = std::make_shared<block_schedule>(side::src);
    segment_list bytes;
    /// Each run gives it the work of the workspace that the run has.
    leg steps;
  };

  void add_packed(const array_ref& dst, endpoint where, const array_ref& src);

  std::vector<array_ref> sources_;
  int device_ = 0;
  pairs by_kernel_;
  pairs by_workers_;
  std::map<memory_kind, packed_leg> packed_;
  transfer_plan raw_;
};

}  // namespace hostlink::detail
