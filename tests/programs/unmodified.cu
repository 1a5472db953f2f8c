// A plain CUDA program, with nvcc's static runtime, for `hostlink run`. With no argument it relies
// on all that pageable copies promise, and prints a hash of each result. With "time pageable|pinned
// BYTES COUNT" it prints the seconds that so many uploads and downloads take.
#include <cuda_runtime.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using words = std::vector<unsigned>;
constexpr std::size_t count = (std::size_t{10} << 20) + 3;
constexpr std::size_t bytes = count * sizeof(unsigned);

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  _exit(2);
}

/// Slow enough that a copy which ignored its stream would come first.
__global__ void scramble(unsigned* values, std::size_t size) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at >= size) return;
  unsigned value = values[at];
  for (int round = 0; round < 20'000; ++round) value = (value * 1'664'525) + (value >> 13);
  values[at] = value;
}

void print_hash(const char* name, const words& values) {
  std::printf("%s %zx\n", name,
              std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), bytes}));
}

unsigned* new_on_device() {
  unsigned* device = nullptr;
  check(cudaMalloc(reinterpret_cast<void**>(&device), bytes));
  return device;
}

void round_trip(const char* name, cudaStream_t stream, bool blocking) {
  unsigned* device = new_on_device();
  const auto copy = [&](void* dst, const void* src, cudaMemcpyKind way) {
    check(blocking ? cudaMemcpy(dst, src, bytes, way)
                   : cudaMemcpyAsync(dst, src, bytes, way, stream));
  };
  words host(count);
  std::iota(host.begin(), host.end(), 1);
  scramble<<<(count + 255) / 256, 256, 0, stream>>>(device, count);
  copy(device, host.data(), cudaMemcpyHostToDevice);
  host.assign(count, 0);  // The source is free at once.
  scramble<<<(count + 255) / 256, 256, 0, stream>>>(device, count);
  copy(host.data(), device, blocking ? cudaMemcpyDeviceToHost : cudaMemcpyDefault);
  print_hash(name, host);  // And the bytes are there.
  check(cudaFree(device));
}

void replay_a_graph(cudaStream_t stream) {
  unsigned* device = new_on_device();
  words host(count, 1);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(cudaMemcpyAsync(device, host.data(), bytes, cudaMemcpyHostToDevice, stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&runnable, graph));
  host.assign(count, 2);
  check(cudaGraphLaunch(runnable, stream));
  words result(count);
  check(cudaMemcpyAsync(result.data(), device, bytes, cudaMemcpyDeviceToHost, stream));
  print_hash("graph", result);
}

void time_copies(bool pinned, std::size_t size, long rounds) {
  void* device = nullptr;
  std::vector<char> pageable(size, 1);
  void* host = pageable.data();
  check(cudaMalloc(&device, size));
  if (pinned) check(cudaMallocHost(&host, size));
  auto start = std::chrono::steady_clock::now();
  for (long round = -1; round < rounds; ++round) {
    if (round == 0) start = std::chrono::steady_clock::now();
    check(cudaMemcpy(device, host, size, cudaMemcpyHostToDevice));
    check(cudaMemcpy(host, device, size, cudaMemcpyDeviceToHost));
  }
  std::printf("%.6f\n",
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 5) {
    time_copies(std::string_view(argv[2]) == "pinned", std::strtoull(argv[3], nullptr, 10),
                std::strtol(argv[4], nullptr, 10));
    return 0;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  replay_a_graph(stream);
  round_trip("blocking", nullptr, true);
  round_trip("stream_0", nullptr, false);
  round_trip("created", stream, false);
  std::thread(round_trip, "per_thread", cudaStreamPerThread, false).join();

  if (argc == 1) {  // With an argument, the reset is the first reason to decline a copy.
    const words host(2 * count);
    std::printf("too_long %d\n",
                cudaMemcpy(new_on_device(), host.data(), 2 * bytes, cudaMemcpyHostToDevice));
    cudaGetLastError();
  }
  check(cudaDeviceReset());
  round_trip("after_reset", nullptr, true);
}
