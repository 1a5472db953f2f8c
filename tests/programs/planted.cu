// A plain CUDA program with one planted fault for `hostlink trace` to name, or with none. It prints
// the bytes that it uploaded and downloaded, and the seconds that its work took.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
std::size_t uploaded = 0;
std::size_t downloaded = 0;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  _exit(2);
}

template <int Rounds>
__global__ void work(float* values, std::size_t count) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at >= count) return;
  float value = values[at];
  for (int round = 0; round < Rounds; ++round) value = (value * 0.999F) + 1;
  values[at] = value;
}

template <int Rounds>
void launch(char* data, std::size_t bytes, cudaStream_t stream) {
  const std::size_t count = bytes / sizeof(float);
  work<Rounds><<<(count + 255) / 256, 256, 0, stream>>>(reinterpret_cast<float*>(data), count);
}

void upload(char* device, const char* host, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream));
  uploaded += bytes;
}

void download(char* host, const char* device, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
  downloaded += bytes;
}

struct program {
  static constexpr std::size_t size = 256 * mebibyte;
  static constexpr std::size_t part = size / 16;
  char* device = nullptr;
  char* pinned = nullptr;
  char* pageable = static_cast<char*>(std::memset(std::malloc(size), 1, size));
  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;

  program() {
    check(cudaMalloc(reinterpret_cast<void**>(&device), size));
    check(cudaMallocHost(reinterpret_cast<void**>(&pinned), size));
    for (cudaStream_t* each : {&first, &second})
      check(cudaStreamCreateWithFlags(each, cudaStreamNonBlocking));
  }

  void in_chunks(cudaStream_t even, cudaStream_t odd) const {
    for (std::size_t chunk = 0; chunk < 64; ++chunk) {
      const std::size_t at = chunk * part % size;
      upload(device + at, pinned + at, part, chunk % 2 == 0 ? even : odd);
      launch<2000>(device + at, part, chunk % 2 == 0 ? even : odd);
    }
  }

  void copy_pageable() const {
    for (std::size_t round = 0; round < 8; ++round) {
      upload(device, pageable, size - round, first);
      download(pageable, device, size - (2 * round), first);
    }
  }

  void copy_tiny() const {
    for (std::size_t at = 0; at < 5000; ++at)
      upload(device + (at * 300), pinned + (at * 300), 257, first);
  }

  void allocate_in_loop(bool on_host) const {
    for (int round = 0; round < 30; ++round) {
      void* memory = nullptr;
      check(on_host ? cudaMallocHost(&memory, part) : cudaMalloc(&memory, size));
      upload(on_host ? device : static_cast<char*>(memory),
             on_host ? static_cast<char*>(memory) : pinned, mebibyte, first);
      check(on_host ? cudaFreeHost(memory) : cudaFree(memory));
    }
  }

  void use_managed(bool prefetched) const {
    char* managed = nullptr;
    check(cudaMallocManaged(reinterpret_cast<void**>(&managed), size / 4));
    std::memset(managed, 0, size / 4);
#if CUDART_VERSION >= 13000
    if (prefetched)
      check(cudaMemPrefetchAsync(managed, size / 4, {cudaMemLocationTypeDevice, 0}, 0, first));
#else
    if (prefetched) check(cudaMemPrefetchAsync(managed, size / 4, 0, first));
#endif
    launch<1>(managed, size / 4, first);
  }
};

void subscribe_to_cupti() {
  void* cupti = dlopen(std::getenv("HOSTLINK_CUPTI"), RTLD_NOW);  // NOLINT(concurrency-mt-unsafe)
  using callback = void (*)(void*, int, unsigned, const void*);
  const auto subscribe =
      reinterpret_cast<int (*)(void**, callback, void*)>(dlsym(cupti, "cuptiSubscribe"));
  void* subscriber = nullptr;
  if (subscribe(&subscriber, [](void*, int, unsigned, const void*) {}, nullptr) != 0) _exit(2);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view fault = argc == 2 ? argv[1] : "";
  if (fault == "another_profiler") subscribe_to_cupti();
  const program own;
  const auto start = std::chrono::steady_clock::now();
  if (fault == "pageable_copies" || fault == "crash") own.copy_pageable();
  if (fault == "tiny_copies") own.copy_tiny();
  if (fault == "default_stream") own.in_chunks(nullptr, nullptr);
  if (fault == "pinning_in_loop" || fault == "allocating_in_loop")
    own.allocate_in_loop(fault == "pinning_in_loop");
  if (fault == "managed_faults" || fault == "prefetched") own.use_managed(fault == "prefetched");
  if (fault == "overlapped") own.in_chunks(own.first, own.second);
  check(cudaDeviceSynchronize());
  std::printf("%zu %zu %.6f\n", uploaded, downloaded,
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  std::fflush(stdout);
  if (fault == "crash") {
    sleep(1);
    std::abort();
  }
}
