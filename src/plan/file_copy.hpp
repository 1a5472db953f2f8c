#pragma once

#include <cstddef>

#include "plan/context.hpp"
#include "plan/segment.hpp"
#include "staging/staged_work.hpp"

namespace hostlink::detail {

/// The host's side of copying segments that all go the same way, each from a file.
class file_copy final : public host_work {
 public:
  /// Sorts `segments` into the files' order, and gives each its place in the packed bytes.
  file_copy(direction way, segment_list& segments, const plan_context& context);

  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }

  void run(std::size_t offset, std::byte* slot, std::size_t bytes) const override;
  [[nodiscard]] std::size_t max_piece_bytes() const override;

 private:
  void add_whole_blocks(segment& each, bool may_join);
  void add_exactly(segment& each);

  /// What is read. Segments that are neighbours in a file are one extent.
  segment_list extents_;
  std::size_t packed_bytes_ = 0;
  bool demotes_tail_ = false;
};

}  // namespace hostlink::detail
