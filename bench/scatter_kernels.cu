#include <hostlink/error.hpp>

#include "scatter_kernels.hpp"

namespace bench {
namespace {

__global__ void move_words(bool scatter, uint4* table, uint4* packed, const std::int64_t* index,
                           std::size_t words, unsigned shift) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at >= words) return;
  uint4& row = table[(index[at >> shift] << shift) + (at & ((1U << shift) - 1))];
  if (scatter) {
    row = packed[at];
  } else {
    packed[at] = row;
  }
}

}  // namespace

void move_rows(bool scatter, std::byte* table, std::byte* packed, const std::int64_t* index,
               std::size_t count, std::size_t block_bytes, cudaStream_t stream) {
  const std::size_t words = count * block_bytes / sizeof(uint4);
  move_words<<<(words + 255) / 256, 256, 0, stream>>>(
      scatter, reinterpret_cast<uint4*>(table), reinterpret_cast<uint4*>(packed), index, words,
      __builtin_ctzll(block_bytes / sizeof(uint4)));
  hostlink::check(cudaGetLastError());
}

}  // namespace bench
