// Sums over the threads of a block that takes one tile.
#pragma once

#include "codec/format.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): shared memory.
namespace hostlink::detail::codec {

constexpr unsigned warp_threads = 32;
constexpr unsigned warps = tile_groups / warp_threads;

/// The sum of `value` over the earlier threads of the block. `sums` is shared, and used once.
template <class Value>
__device__ __forceinline__ Value sum_before(Value value, Value (&sums)[warps]) {
  const unsigned lane = threadIdx.x % warp_threads;
  const unsigned warp = threadIdx.x / warp_threads;
  Value sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < warp_threads; distance *= 2) {
    const Value earlier = __shfl_up_sync(~0U, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == warp_threads - 1) sums[warp] = sum;
  __syncthreads();
#pragma unroll
  for (unsigned other = 0; other < warps - 1; ++other) {
    if (other < warp) sum += sums[other];
  }
  return sum - value;
}

}  // namespace hostlink::detail::codec
// NOLINTEND(modernize-avoid-c-arrays)
