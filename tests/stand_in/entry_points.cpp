// The symbols that the stand-in exports, and its calls on the device and on contexts.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "machine.hpp"
#include "support/emulated_rig.hpp"

namespace stand_in {
namespace {

int attribute_of(CUdevice_attribute attribute) {
  const device_traits& traits = device().traits(0);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return chosen().wsl ? 0 : 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return chosen().name == "old_gpu" ? 0 : 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return chosen().integrated ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return traits.copy_engines;
    default:
      return 0;
  }
}

template <class Value, class Given>
CUresult answer(Value* out, Given value) {
  *out = value;
  return CUDA_SUCCESS;
}

void add_device_calls(cuda_library& calls) {
  calls.cuDeviceGet_ = [](CUdevice* out, int index) {
    return index == 0 ? answer(out, 0) : CUDA_ERROR_INVALID_DEVICE;
  };
  calls.cuDeviceGetCount_ = [](int* out) { return answer(out, 1); };
  calls.cuDeviceGetAttribute_ = [](int* out, CUdevice_attribute attribute, CUdevice) {
    return answer(out, attribute_of(attribute));
  };
  calls.cuDeviceGetName_ = [](char* out, int room, CUdevice) {
    std::snprintf(out, room, "stand-in");
    return CUDA_SUCCESS;
  };
  calls.cuDeviceGetPCIBusId_ = [](char*, int, CUdevice) { return CUDA_ERROR_NOT_SUPPORTED; };
  calls.cuDeviceCanAccessPeer_ = [](int* out, CUdevice, CUdevice) { return answer(out, 0); };
  calls.cuCtxEnablePeerAccess_ = [](CUcontext, unsigned) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  };
  calls.cuDevicePrimaryCtxRetain_ = [](CUcontext* out, CUdevice) {
    return answer(out, primary_context);
  };
  calls.cuCtxGetCurrent_ = [](CUcontext* out) {
    return answer(out, context_stack().empty() ? nullptr : context_stack().back());
  };
  calls.cuCtxGetDevice_ = [](CUdevice* out) { return in_context([&] { *out = 0; }); };
  calls.cuCtxPushCurrent_ = [](CUcontext context) {
    context_stack().push_back(context);
    return CUDA_SUCCESS;
  };
  calls.cuCtxPopCurrent_ = [](CUcontext*) {
    return in_context([] { context_stack().pop_back(); });
  };
  calls.cuThreadExchangeStreamCaptureMode_ = [](CUstreamCaptureMode*) { return CUDA_SUCCESS; };
}

/// The stand-in's graphs cannot be read, so each of these calls is refused.
void add_graph_calls(cuda_library& calls) {
  const auto refused = [](auto... /*arguments*/) { return CUDA_ERROR_NOT_SUPPORTED; };
#define STAND_IN_REFUSE(function, since) calls.function##_ = refused;
  HOSTLINK_GRAPH_FUNCTIONS(STAND_IN_REFUSE)
  calls.cuFuncGetParamInfo_ = refused;
}

/// Null for a function that this driver is too old for.
void* function_named(std::string_view name, int version) {
  static const cuda_library calls = [] {
    cuda_library made;
    for (const auto add : {add_device_calls, add_memory_calls, add_virtual_memory_calls,
                           add_stream_calls, add_work_calls, add_graph_calls})
      add(made);
    return made;
  }();
#define STAND_IN_FIND(function, since) \
  if (name == #function && version >= (since)) return reinterpret_cast<void*>(calls.function##_);
  HOSTLINK_CUDA_FUNCTIONS(STAND_IN_FIND)
  HOSTLINK_GRAPH_FUNCTIONS(STAND_IN_FIND)
  STAND_IN_FIND(cuFuncGetParamInfo, 12040)
  STAND_IN_FIND(cuStreamGetGreenCtx, 12040)
  STAND_IN_FIND(cuCtxRecordEvent, 12050)
  STAND_IN_FIND(cuCtxWaitEvent, 12050)
#if CUDA_VERSION >= 12080
  STAND_IN_FIND(cuMemcpyBatchAsync, 12080)
#endif
  return nullptr;
}

class application final : public test::emulated_rig {
 public:
  application() : emulated_rig(device()) {}

  void scale_add(stream_ref stream, void* data, std::size_t size, std::uint8_t factor,
                 std::uint8_t addend) override {
    emulated_rig::scale_add(stream, on_host(address_of(data)), size, factor, addend);
  }
  void answer(stream_ref stream, test::mailbox* box, std::uint32_t rounds,
              std::chrono::microseconds limit) override {
    emulated_rig::answer(stream, reach_as(box), rounds, limit);
  }
  void set_device(int /*device*/) override { context_stack() = {primary_context}; }

  test::other_context make_context(bool green) override {
    CUctx_st* const context = green ? green_context : created_context;
    return {context, new_stream_in(context)};
  }
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuInit(unsigned /*flags*/) {
  static const pid_t first = getpid();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && *visible == '\0') return CUDA_ERROR_NO_DEVICE;
  return getpid() == first ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int* version) { return answer(version, chosen().version); }

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* /*result*/) {
  if (version > chosen().version) return CUDA_ERROR_INVALID_VALUE;
  return answer(function, function_named(name, version));
}

test::rig* stand_in_rig() { return new application; }  // NOLINT(misc-use-internal-linkage)
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
