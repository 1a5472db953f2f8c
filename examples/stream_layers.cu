// Runs 32 layers of 16 MiB through 128 MiB of device memory, with a kernel of its own.
#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

namespace {

constexpr int layers = 32;
constexpr int width = 1 << 22;

__global__ void add(float* state, const float* weights) {
  const unsigned at = (blockIdx.x * blockDim.x) + threadIdx.x;
  state[at] += weights[at];
}

/// Layer N's weights are all N. A stash packs them on the device, one layer at a time.
std::vector<hostlink::array_group> stashed_layers() {
  hostlink::device_buffer<float> scratch(width);
  const std::array arrays{hostlink::array_ref(scratch.data(), {width})};
  std::vector<hostlink::array_group> groups;
  for (int layer = 0; layer < layers; ++layer) {
    hostlink::copy(scratch, std::vector(width, static_cast<float>(layer)));
    const hostlink::stash kept(arrays, {.memory = hostlink::stash_memory::preferably_pinned});
    groups.push_back({{kept, 0}});
  }
  return groups;
}

}  // namespace

int main() try {
  if (hostlink::emulated() || hostlink::device_count() == 0) {
    std::cout << "SKIPPED: this example launches a kernel, so it needs a GPU.\n";
    return 77;
  }
  const hostlink::streamer weights(stashed_layers(), {.device_budget = 128 << 20});
  const hostlink::stream stream;
  std::vector<float> result(width);
  hostlink::device_buffer<float> state(width);
  hostlink::copy(state, result, stream);

  constexpr int passes = 3;
  for (int turn = 0; turn < passes * layers; ++turn) {
    const hostlink::group_lease layer = weights.acquire(turn % layers, stream);
    add<<<width / 256, 256, 0, stream.get()>>>(state.data(),
                                               static_cast<const float*>(layer.arrays()[0].data()));
    hostlink::check(cudaGetLastError());
  }
  hostlink::copy(result, state, stream);

  std::cout << std::ranges::count(weights.layout().resident, true)
            << " layers stayed resident, and " << (weights.report().moved_bytes >> 20)
            << " MiB were streamed.\n";
  constexpr int sum = passes * layers * (layers - 1) / 2;
  const bool right = std::ranges::count(result, static_cast<float>(sum)) == width;
  std::cout << (right ? "The result is right.\n" : "A value is wrong.\n");
  return right ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
