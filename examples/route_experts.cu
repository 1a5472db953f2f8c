// Runs 128 experts of 1 MiB through a cache of 32 MiB, with a router and a kernel of its own. The
// host never learns which experts the router chose.
#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

namespace {

constexpr int experts = 128;
constexpr int chosen = 4;
constexpr int width = 1 << 18;
constexpr int tokens = 200;

/// Some experts are popular, as in a trained model.
__host__ __device__ int expert_for(int token, int choice) {
  return ((token * 37) + (choice * 11)) % (choice == 0 ? experts : 16);
}

__global__ void route(int token, int* indices) {
  indices[threadIdx.x] = expert_for(token, static_cast<int>(threadIdx.x));
}

__global__ void add(float* state, const float* rows) {
  const unsigned at = (blockIdx.x * blockDim.x) + threadIdx.x;
  for (unsigned row = 0; row < chosen; ++row) state[at] += rows[(row * width) + at];
}

/// Expert N's weights are all N.
hostlink::stored_array stored_experts() {
  std::vector<float> values;
  for (int expert = 0; expert < experts; ++expert) {
    values.insert(values.end(), width, static_cast<float>(expert));
  }
  hostlink::device_buffer<float> scratch(values.size());
  hostlink::copy(scratch, values);
  const std::array arrays{hostlink::array_ref(scratch.data(), {experts, width})};
  return {hostlink::stash(arrays, {.memory = hostlink::stash_memory::pinned}), 0};
}

}  // namespace

int main() try {
  if (hostlink::emulated() || hostlink::device_count() == 0) {
    std::cout << "SKIPPED: this example launches kernels, so it needs a GPU.\n";
    return 77;
  }
  const hostlink::row_cache cache({{stored_experts()}}, {.capacity = 32 << 20});
  const hostlink::stream stream;
  std::vector<float> result(width);
  hostlink::device_buffer<float> state(width);
  hostlink::device_buffer<float> rows(std::size_t{chosen} * width);
  hostlink::device_buffer<int> indices(chosen);
  hostlink::copy(state, result, stream);

  int sum = 0;
  for (int token = 0; token < tokens; ++token) {
    route<<<1, chosen, 0, stream.get()>>>(token, indices.data());
    cache.fetch(0, {indices.data(), {chosen}}, {rows.data(), {chosen, width}}, stream);
    add<<<width / 256, 256, 0, stream.get()>>>(state.data(), rows.data());
    hostlink::check(cudaGetLastError());
    for (int choice = 0; choice < chosen; ++choice) sum += expert_for(token, choice);
  }
  hostlink::copy(result, state, stream);
  cache.check();

  const hostlink::row_cache_report report = cache.report();
  std::cout << "Of " << (report.wanted_bytes >> 20) << " MiB of experts, "
            << (report.moved_bytes >> 20) << " came from the host.\n";
  const bool right = std::ranges::count(result, static_cast<float>(sum)) == width;
  std::cout << (right ? "The result is right.\n" : "A value is wrong.\n");
  return right ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
