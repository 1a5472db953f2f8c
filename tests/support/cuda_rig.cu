#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "support/rig.hpp"

namespace hostlink::test {
namespace {

__global__ void scale_add_kernel(std::uint8_t* data, std::size_t bytes, std::uint8_t factor,
                                 std::uint8_t addend) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = (blockIdx.x * blockDim.x) + threadIdx.x; at < bytes; at += stride) {
    data[at] = (data[at] * factor) + addend;
  }
}

__device__ unsigned long long now_ns() {
  unsigned long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin_kernel(volatile spin_flags* flags, unsigned long long limit_ns) {
  for (const unsigned long long start = now_ns(); now_ns() - start < limit_ns;) {
    if (flags != nullptr && flags->release != 0) return;
  }
  if (flags != nullptr) flags->timed_out = 1;
}

__global__ void answer_kernel(volatile mailbox* box, std::uint32_t rounds,
                              unsigned long long limit_ns) {
  const unsigned long long start = now_ns();
  for (std::uint32_t round = 1; round <= rounds; ++round) {
    while (box->asked != round) {
      if (now_ns() - start > limit_ns) return;
    }
    __threadfence_system();
    box->answer = 2 * box->question;
    __threadfence_system();
    box->answered = round;
  }
}

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  check(reinterpret_cast<int (*)(Arguments...)>(driver_symbol(name))(arguments...));
}

other_context make_green_context() {
  CUdevResource all_sms{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  CUdevResource some = all_sms;
  unsigned groups = 1;
  CUdevResourceDesc described = nullptr;
  CUgreenCtx green = nullptr;
  other_context made{};
  call_driver("cuDeviceGetDevResource", 0, &all_sms, CU_DEV_RESOURCE_TYPE_SM);
  call_driver("cuDevSmResourceSplitByCount", &some, &groups, &all_sms, nullptr, 0U, 16U);
  call_driver("cuDevResourceGenerateDesc", &described, &some, 1U);
  call_driver("cuGreenCtxCreate", &green, described, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  call_driver("cuCtxFromGreenCtx", &made.context, green);
  call_driver("cuGreenCtxStreamCreate", &made.stream, green, CU_STREAM_NON_BLOCKING, 0);
  return made;
}

class cuda_rig final : public rig {
 public:
  // Loading a kernel lazily waits for the device, which a held stream would stall.
  cuda_rig() {
    cudaFuncAttributes unused{};
    check(cudaFuncGetAttributes(&unused, scale_add_kernel));
    check(cudaFuncGetAttributes(&unused, spin_kernel));
  }

  void scale_add(stream_ref stream, void* data, std::size_t bytes, std::uint8_t factor,
                 std::uint8_t addend) override {
    scale_add_kernel<<<64, 256, 0, stream>>>(static_cast<std::uint8_t*>(data), bytes, factor,
                                             addend);
    check(cudaGetLastError());
  }

  void spin(stream_ref stream, spin_flags* flags, std::chrono::microseconds limit) override {
    spin_kernel<<<1, 1, 0, stream>>>(flags, std::chrono::nanoseconds(limit).count());
    check(cudaGetLastError());
  }

  void answer(stream_ref stream, mailbox* box, std::uint32_t rounds,
              std::chrono::microseconds limit) override {
    answer_kernel<<<1, 1, 0, stream>>>(box, rounds, std::chrono::nanoseconds(limit).count());
    check(cudaGetLastError());
  }

  std::vector<location> advice_on(memory_range memory, advice what) override {
    auto attribute = cudaMemRangeAttributeAccessedBy;
    if (what == advice::read_mostly) attribute = cudaMemRangeAttributeReadMostly;
    if (what == advice::preferred_location) attribute = cudaMemRangeAttributePreferredLocation;
    std::vector<int> values(what == advice::accessed_by ? device_count() + 1 : 1);
    check(cudaMemRangeGetAttribute(values.data(), values.size() * sizeof(int), attribute,
                                   memory.data, memory.bytes));
    std::ranges::sort(values);
    std::vector<location> places;
    for (const int each : values) {
      if (each == (what == advice::read_mostly ? 0 : cudaInvalidDeviceId)) continue;
      places.push_back(each == cudaCpuDeviceId ? location::host() : location::device(each));
    }
    return places;
  }

  void fault(stream_ref stream) override { scale_add(stream, nullptr, 1, 2, 1); }

  CUstream_st* blocking_stream() override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));
    return stream;
  }

  void set_device(int device) override { check(cudaSetDevice(device)); }
  other_context make_context(bool green) override {
    if (green) return make_green_context();
    other_context made{};
    call_driver("cuCtxCreate_v2", &made.context, 0U, 0);
    call_driver("cuStreamCreate", &made.stream, CU_STREAM_NON_BLOCKING);
    call_driver("cuCtxPopCurrent_v2", nullptr);
    return made;
  }

  int last_error() override { return cudaGetLastError(); }

  void begin_capture(stream_ref stream) override {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  }

  std::function<void()> end_capture(stream_ref stream) override {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&runnable, graph));
    check(cudaGraphDestroy(graph));
    return [=] { check(cudaGraphLaunch(runnable, stream)); };
  }
};

}  // namespace

rig* make_cuda_rig() { return new cuda_rig; }

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  call_driver("cuDevicePrimaryCtxGetState", device, &flags, &active);
  return active != 0;
}

device_traits traits_by_runtime(int device) {
  cudaDeviceProp gpu{};
  check(cudaSetDevice(device));
  check(cudaGetDeviceProperties(&gpu, device));
  const int level =
      gpu.concurrentManagedAccess *
      (1 + (gpu.pageableMemoryAccess * (1 + gpu.pageableMemoryAccessUsesHostPageTables)));
  return {.name = gpu.name,
          .paradigm = static_cast<unified_memory>(level),
          .managed_memory = gpu.managedMemory != 0,
          .direct_host_access = gpu.directManagedMemAccessFromHost != 0,
          .host_atomics = gpu.hostNativeAtomicSupported != 0,
          .copy_engines = gpu.asyncEngineCount,
          .host_mapping = gpu.canMapHostMemory != 0,
          .host_registration = gpu.hostRegisterSupported != 0,
          .read_only_registration = gpu.hostRegisterReadOnlySupported != 0,
          .gpudirect_rdma = gpu.gpuDirectRDMASupported != 0};
}

int launch_on_gpu(unsigned threads) {
  scale_add_kernel<<<1, threads>>>(nullptr, 0, 1, 0);
  return cudaGetLastError();
}

}  // namespace hostlink::test
