// Runs the C++ blocks of the manual. Those that call CUDA are compiled, but need a GPU to run.
#include <cuda_runtime.h>
#include <unistd.h>

#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

namespace {

__global__ void add(const float* a, const float* b, float* c, std::size_t count) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at < count) c[at] = a[at] + b[at];
}

__global__ void kernel(float* values, std::size_t count = 1) { values[threadIdx.x % count] = 1; }

/// The names that the blocks take for granted.
struct scene {
  using floats_on_host = std::vector<float>;
  using floats_on_device = hostlink::device_buffer<float>;
  static constexpr std::int64_t n = 64'000;
  static constexpr std::int64_t lo = 1;
  static constexpr std::int64_t hi = 3;
  static constexpr std::size_t bytes = n * sizeof(float);
  static constexpr int blocks = 1;
  static constexpr int threads = 32;

  floats_on_host a = floats_on_host(n), b = a, c = a, frame = a, result = a, host_vector = a,
                 matrix = a, values = a;  // NOLINT(readability-isolate-declaration)
  floats_on_device device{n}, device_floats{n}, on_gpu_0{n},
      on_gpu_1{n, {hostlink::device_count() - 1}};  // NOLINT(readability-isolate-declaration)
  hostlink::stream stream, other_stream, copying, on_source,
      on_target;  // NOLINT(readability-isolate-declaration)
  void* dst = device.data();
  void* src = host_vector.data();
  void* pointer = src;
  float* arguments = device.data();

  std::array<int, 2> rows_wanted{3, 1};
  hostlink::array_ref free{rows_wanted.data(), {2}};
  hostlink::array_ref parked = free;
  hostlink::array_ref token_ids = free;
  hostlink::array_ref floats{a.data(), {4, 4}};
  hostlink::array_ref embeddings = floats;
  hostlink::array_ref existing{device.data(), {4, 4}};
  hostlink::array_ref shard{device.data(), {4, hi - lo}};
  hostlink::array_ref halves{dst, hostlink::dtype::float16, {4, 4}};
  std::vector<hostlink::array_ref> gpu_layers{existing};
  std::vector<hostlink::array_ref> host_layers{floats};
  std::function<void(hostlink::chunk, std::span<const float>, std::span<float>)> body =
      [](hostlink::chunk k, std::span<const float> from, std::span<float> to) {
        hostlink::copy_async(to, from, k.stream);
      };
  hostlink::pipeline p;
};

struct example {
  const char* place;
  bool needs_gpu;
  void (*run)();
};
std::vector<example> examples;

#define EXAMPLE(number, place, needs_gpu)                                                 \
  struct example_##number : scene {                                                       \
    void run();                                                                           \
  };                                                                                      \
  const example& listed_##number =                                                        \
      examples.emplace_back(example{place, needs_gpu, [] { example_##number().run(); }}); \
  void example_##number::run()

#pragma nv_diag_suppress 177, 550
#include "blocks.inc"

}  // namespace

int main() try {
  if (hostlink::device_count() == 0) return 77;
  std::string folder = std::filesystem::temp_directory_path() / "hostlink-XXXXXX";
  std::filesystem::current_path(mkdtemp(folder.data()));
  std::filesystem::create_directory("model");
  const std::array<float, 16> weights{};
  hostlink::save("model/model.safetensors", {{"w", {weights.data(), {4, 4}}}});
  for (const example& each : examples) {
    const bool skipped = each.needs_gpu && hostlink::emulated();
    std::printf("%s%s\n", each.place, skipped ? ": SKIPPED, since it needs a GPU" : "");
    std::fflush(stdout);
    if (!skipped) each.run();
  }
  std::filesystem::remove_all(folder);
  return examples.empty() ? 1 : 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
