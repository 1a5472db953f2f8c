#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "codec/format.hpp"

namespace hostlink::detail {

/// How one array's bytes lie in a `held_memory`.
struct held_array {
  /// With no address and no gaps. The elements are held in the order in which they lay in memory.
  array_ref form;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  /// What is the array's own from `offset` on, and may take later values.
  std::size_t room = 0;
  /// The size of each block's packed form. Empty for an array that is raw.
  std::vector<std::uint32_t> block_bytes{};
  /// What the codec takes the elements for, if it is given them.
  codec::number number{};

  [[nodiscard]] bool packed() const { return !block_bytes.empty(); }
};

/// An array at `elements` with the type, shape, strides and byte order of `like`.
inline array_ref laid_at(void* elements, const array_ref& like) {
  return {elements,
          like.type(),
          {like.shape().begin(), like.shape().end()},
          {{like.strides().begin(), like.strides().end()}, like.byte_order()}};
}

}  // namespace hostlink::detail
