// The CUDA driver library, loaded at run time so that hostlink loads where there is none.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <optional>
#include <string>

namespace hostlink::detail {

// Each function, with the CUDA version whose signature hostlink calls.
#define HOSTLINK_CUDA_FUNCTIONS(X)            \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceCanAccessPeer, 4000)              \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGetName, 2000)                    \
  X(cuDeviceGetPCIBusId, 4010)                \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuCtxEnablePeerAccess, 4000)              \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxSynchronize, 2000)                   \
  X(cuCtxPushCurrent, 4000)                   \
  X(cuCtxPopCurrent, 4000)                    \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuPointerGetAttributes, 7000)             \
  X(cuMemAdvise, 8000)                        \
  X(cuMemPrefetchAsync, 8000)                 \
  X(cuMemAlloc, 3020)                         \
  X(cuMemAllocManaged, 6000)                  \
  X(cuMemFree, 3020)                          \
  X(cuMemGetInfo, 3020)                       \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemFreeAsync, 11020)                    \
  X(cuMemFreeHost, 2000)                      \
  X(cuMemHostRegister, 6050)                  \
  X(cuMemHostUnregister, 4000)                \
  X(cuMemHostGetDevicePointer, 3020)          \
  X(cuMemAddressReserve, 10020)               \
  X(cuMemAddressFree, 10020)                  \
  X(cuMemCreate, 10020)                       \
  X(cuMemRelease, 10020)                      \
  X(cuMemMap, 10020)                          \
  X(cuMemUnmap, 10020)                        \
  X(cuMemSetAccess, 10020)                    \
  X(cuMemGetAllocationGranularity, 10020)     \
  X(cuLibraryLoadData, 12000)                 \
  X(cuLibraryGetKernel, 12000)                \
  X(cuKernelGetFunction, 12000)               \
  X(cuLaunchHostFunc, 10000)                  \
  X(cuLaunchKernel, 4000)                     \
  X(cuMemcpyAsync, 4000)                      \
  X(cuMemcpy2DAsync, 3020)                    \
  X(cuStreamCreateWithPriority, 5050)         \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamGetId, 12000)                     \
  X(cuStreamGetPriority, 5050)                \
  X(cuStreamIsCapturing, 10000)               \
  X(cuStreamGetCaptureInfo, 11030)            \
  X(cuStreamQuery, 2000)                      \
  X(cuStreamSynchronize, 2000)                \
  X(cuStreamWaitEvent, 3020)                  \
  X(cuStreamBatchMemOp, 11070)                \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventRecord, 2000)                      \
  X(cuEventQuery, 2000)                       \
  X(cuEventSynchronize, 2000)                 \
  X(cuEventElapsedTime, 2000)

// Those that read a graph. They are loaded from CUDA 12.4 on, which has `cuFuncGetParamInfo`.
#define HOSTLINK_GRAPH_FUNCTIONS(X)    \
  X(cuGraphGetNodes, 10000)            \
  X(cuGraphNodeGetType, 10000)         \
  X(cuGraphKernelNodeGetParams, 12000) \
  X(cuGraphMemcpyNodeGetParams, 10000) \
  X(cuGraphMemsetNodeGetParams, 10000) \
  X(cuGraphChildGraphNodeGetGraph, 10000)

/// The functions, each under its own name with a trailing underscore, which keeps it clear of the
/// versioning macros in cuda.h.
struct cuda_library {
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define HOSTLINK_DECLARE(name, version) PFN_##name##_v##version name##_ = nullptr;
  HOSTLINK_CUDA_FUNCTIONS(HOSTLINK_DECLARE)
  HOSTLINK_GRAPH_FUNCTIONS(HOSTLINK_DECLARE)
#undef HOSTLINK_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)

  /// Both are null before CUDA 12.4.
  CUresult (*cuFuncGetParamInfo_)(CUfunction, std::size_t, std::size_t*, std::size_t*) = nullptr;
  PFN_cuStreamGetGreenCtx_v12040 cuStreamGetGreenCtx_ = nullptr;
  /// Both are null before CUDA 12.5.
  CUresult (*cuCtxRecordEvent_)(CUcontext, CUevent) = nullptr;
  CUresult (*cuCtxWaitEvent_)(CUcontext, CUevent) = nullptr;
#if CUDA_VERSION >= 12080
  /// Null before CUDA 12.8.
  PFN_cuMemcpyBatchAsync_v12080 cuMemcpyBatchAsync_ = nullptr;
#endif
};

/// Loads and initialises the driver, or throws `errc::no_device` with the cause.
cuda_library load_cuda_library();

/// The newest CUDA version that the installed driver supports, as 1000 * major + 10 * minor.
std::optional<int> installed_driver_version();

/// Such a version as people write it.
std::string version_text(int version);

}  // namespace hostlink::detail
