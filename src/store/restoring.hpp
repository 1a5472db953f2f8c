#pragma once

#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plan/plan.hpp"
#include "store/block_schedule.hpp"
#include "store/contents.hpp"
#include "transfer/survey.hpp"

namespace hostlink::detail {

/// The steps that restore some of a stash's arrays into given ones. Thread-safe.
class restoring {
 public:
  /// The destinations have been checked against the arrays at `indices`.
  restoring(std::shared_ptr<const stash_contents> contents, std::span<const std::size_t> indices,
            std::span<const array_ref> into, stream_ref stream);

  transfer run(stream_ref stream, caller who) const;

 private:
  struct packed_pair {
    const held_array* held;
    array_ref dst;
    bool by_kernel;
  };

  void unpack_on_host(const packed_pair& pair, bound_stream stream) const;

  std::shared_ptr<const stash_contents> contents_;
  int device_ = 0;
  std::vector<packed_pair> packed_;
  std::shared_ptr<block_schedule> schedule_;
  transfer_plan raw_;
  /// For the arrays of `schedule_`. Each run gives it the work of the workspace that it has.
  std::optional<leg> unpacked_;
};

}  // namespace hostlink::detail
