#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/copy.hpp>

#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "array/geometry.hpp"
#include "base/bytes.hpp"
#include "memory/kernel_table.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// A caller's arguments, checked and classified. Nothing has been written yet.
struct batch {
  segment_list segments;  ///< None of them is empty.
  std::vector<address_range> touched;
  std::list<kernel_table> tables{};
};

struct batch_options {
  bool convert = false;
  /// What errors call the pairs, if not their numbers.
  std::span<const std::string> names = {};
  /// Copies only these rows of each pair.
  std::optional<row_choice> rows = std::nullopt;
};

batch make_batch(void* dst, const void* src, std::size_t bytes);
batch make_batch(std::span<const hostlink::segment> segments);
batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 const batch_options& options = {});

/// Throws unless there are as many of each.
void check_partners(std::size_t destinations, std::size_t sources);

}  // namespace hostlink::detail
