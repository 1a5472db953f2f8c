#include "driver/cuda/library.hpp"

#include <dlfcn.h>

#include <hostlink/error.hpp>

#include "base/text.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr int oldest_driver = 12000;
constexpr const char* starting = "Starting CUDA";

template <class Function>
Function symbol(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
}

/// Whatever stops CUDA from starting, the caller has no device.
void check_start(int cuda_status) {
  if (cuda_status == 0) return;
  std::string message = status_error(cuda_status, starting).what();
  if (cuda_status == status::not_initialized) {
    message +=
        " The driver says this in a process that was forked after its parent started CUDA, "
        "which does not survive a fork. Start the child with exec (in Python, the \"spawn\" "
        "method), or fork first.";
  }
  throw error(errc::no_device, message, cuda_status);
}

}  // namespace

std::optional<int> installed_driver_version() {
  const auto get_version = symbol<PFN_cuDriverGetVersion_v2020>("cuDriverGetVersion");
  int version = 0;
  if (get_version == nullptr || get_version(&version) != CUDA_SUCCESS) return std::nullopt;
  return version;
}

std::string version_text(int version) { return text("{}.{}", version / 1000, version % 1000 / 10); }

cuda_library load_cuda_library() {
  const auto init = symbol<PFN_cuInit_v2000>("cuInit");
  check_start(init != nullptr ? init(0) : status::insufficient_driver);
  const auto find = symbol<PFN_cuGetProcAddress_v12000>("cuGetProcAddress_v2");
  if (find == nullptr || installed_driver_version() < oldest_driver) {
    check_start(status::insufficient_driver);
  }

  const auto load = [&](const char* name, int version, auto& function) {
    void* address = nullptr;
    check_start(find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
    if (address == nullptr) check_start(status::insufficient_driver);
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(address);
  };
  cuda_library library;
#define HOSTLINK_LOAD(name, version) load(#name, version, library.name##_);
  HOSTLINK_CUDA_FUNCTIONS(HOSTLINK_LOAD)
  if (installed_driver_version() >= 12040) {
    HOSTLINK_GRAPH_FUNCTIONS(HOSTLINK_LOAD)
    load("cuFuncGetParamInfo", 12040, library.cuFuncGetParamInfo_);
  }
#undef HOSTLINK_LOAD
  const auto load_if_there = [&](const char* name, int version, auto& function) {
    if (installed_driver_version() >= version) load(name, version, function);
  };
  load_if_there("cuStreamGetGreenCtx", 12040, library.cuStreamGetGreenCtx_);
  load_if_there("cuCtxRecordEvent", 12050, library.cuCtxRecordEvent_);
  load_if_there("cuCtxWaitEvent", 12050, library.cuCtxWaitEvent_);
#if CUDA_VERSION >= 12080
  load_if_there("cuMemcpyBatchAsync", 12080, library.cuMemcpyBatchAsync_);
#endif
  return library;
}

}  // namespace hostlink::detail
