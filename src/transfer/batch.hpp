#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "transfer/segment.hpp"

namespace hostlink::detail {

/// A caller's arguments, checked and classified. Nothing has been written yet.
struct batch {
  segment_list segments;  ///< None of them is empty.
  std::vector<address_range> touched;
};

batch make_batch(void* dst, const void* src, std::size_t bytes);
/// Errors call a pair by its name, if `names` are given.
batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 std::span<const std::string> names = {});

}  // namespace hostlink::detail
