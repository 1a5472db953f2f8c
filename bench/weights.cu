#include <stdexcept>

#include "harness.hpp"
#include "weights.hpp"

namespace bench {
namespace {

__device__ unsigned wrong_elements;

/// The bits of a float32, by SplitMix64 and the Box-Muller transform.
__device__ std::uint32_t weight_at(std::uint64_t index, std::uint64_t seed) {
  std::uint64_t bits = (index + (seed << 40)) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float angle = static_cast<float>(bits & 0xFFFFFF) * 0x1p-23F;
  return __float_as_uint(0.02F * sqrtf(-2 * logf(radius)) * cospif(angle));
}

template <class Element>
__global__ void visit(Element* values, std::size_t count, std::uint64_t seed, bool checks) {
  const std::size_t step = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x; at < count;
       at += step) {
    const auto expected = static_cast<Element>(weight_at(at, seed) >> (32 - (8 * sizeof(Element))));
    if (checks && values[at] != expected) wrong_elements = 1;
    values[at] = checks ? 0 : expected;
  }
}

void visit_all(const hostlink::array_ref& array, std::uint64_t seed, bool checks) {
  void* data = const_cast<void*>(array.data());
  if (array.type() == hostlink::dtype::bfloat16) {
    visit<<<1024, 256>>>(static_cast<std::uint16_t*>(data), array.size(), seed, checks);
  } else {
    visit<<<1024, 256>>>(static_cast<std::uint32_t*>(data), array.size(), seed, checks);
  }
  hostlink::check(cudaGetLastError());
  unsigned wrong = 0;
  hostlink::check(cudaMemcpyFromSymbol(&wrong, wrong_elements, sizeof wrong));
  if (wrong != 0) throw std::runtime_error("A restore delivered wrong bytes.");
}

}  // namespace

void fill_weights(const hostlink::array_ref& array, std::uint64_t seed) {
  visit_all(array, seed, false);
}

void check_and_spoil_weights(const hostlink::array_ref& array, std::uint64_t seed) {
  visit_all(array, seed, true);
}

}  // namespace bench
