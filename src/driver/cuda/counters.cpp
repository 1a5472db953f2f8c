#include "driver/cuda/counters.hpp"

#include <array>
#include <memory>

#include "base/backoff.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view staging = "Enqueueing a staged copy";

struct counter_step {
  std::optional<counter_value> write;
  std::optional<counter_value> wait;
};

CUresult enqueue_operations(const cuda_library& cuda, CUstream stream, const counter_step& step) {
  std::array<CUstreamBatchMemOpParams, 2> operations{};
  unsigned count = 0;
  if (step.write) {
    auto& operation = operations.at(count++).writeValue;
    operation.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    operation.address = address_of(step.write->on_device);
    operation.value = step.write->value;
    operation.flags = CU_STREAM_WRITE_VALUE_DEFAULT;
  }
  if (step.wait) {
    auto& operation = operations.at(count++).waitValue;
    operation.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
    operation.address = address_of(step.wait->on_device);
    operation.value = step.wait->value;
    operation.flags = CU_STREAM_WAIT_VALUE_GEQ;
  }
  return cuda.cuStreamBatchMemOp_(stream, count, operations.data(), 0);
}

void CUDA_CB take_step(void* owned) {
  const std::unique_ptr<counter_step> step(static_cast<counter_step*>(owned));
  if (step->write) step->write->store();
  for (const backoff pace; step->wait && !step->wait->reached();) pace.pause();
}

}  // namespace

void count_on_device(const cuda_library& cuda, CUstream stream, std::optional<counter_value> write,
                     std::optional<counter_value> wait) {
  check_status(enqueue_operations(cuda, stream, {write, wait}), staging);
}

void count_on_host(const cuda_library& cuda, CUstream stream, std::optional<counter_value> write,
                   std::optional<counter_value> wait) {
  auto* step = new counter_step{write, wait};
  const CUresult status = cuda.cuLaunchHostFunc_(stream, take_step, step);
  if (status != CUDA_SUCCESS) delete step;
  check_status(status, staging);
}

std::optional<std::string> probe_counting(const cuda_library& cuda, CUstream idle,
                                          counter_value zero) {
  return refusal_in(enqueue_operations(cuda, idle, {zero, zero}), "A stream memory operation");
}

}  // namespace hostlink::detail
