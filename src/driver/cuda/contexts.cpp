#include "driver/cuda/contexts.hpp"

#include <hostlink/error.hpp>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

int count_devices(const cuda_library& cuda) {
  int count = 0;
  check_status(cuda.cuDeviceGetCount_(&count), "Counting the devices");
  if (count == 0) throw status_error(status::no_device, "Starting CUDA");
  return count;
}

[[noreturn]] void refuse_created(std::string_view user) {
  refuse(
      text("{} uses a context made with cuCtxCreate. hostlink works in a device's primary "
           "context, as the CUDA runtime does.",
           user));
}

}  // namespace

contexts::contexts(const cuda_library& cuda) : cuda_(cuda), primary_(count_devices(cuda)) {}

CUdevice contexts::handle_of(int device) const {
  CUdevice handle = 0;
  check_status(cuda_.cuDeviceGet_(&handle, device), "Finding the device");
  return handle;
}

CUcontext contexts::primary(int device) {
  auto& slot = primary_.at(device);
  if (CUcontext known = slot.load()) return known;
  const std::lock_guard lock(retaining_);
  if (slot.load() == nullptr) {
    CUcontext context = nullptr;
    check_status(cuda_.cuDevicePrimaryCtxRetain_(&context, handle_of(device)),
                 "Creating the device's context");
    slot = context;
  }
  return slot.load();
}

std::optional<int> contexts::current_device() {
  CUcontext context = nullptr;
  check_status(cuda_.cuCtxGetCurrent_(&context), "Finding the current device");
  if (context == nullptr) return std::nullopt;
  const int device = device_under(context);
  if (primary(device) == context) return device;
  // Stream 0 would be the primary context's here, and so not in order with the caller's work.
  if (is_green(nullptr)) {
    refuse(
        "A green context is current on the calling thread. hostlink takes that context's "
        "streams, but must be called with the device's primary context current, or none.");
  }
  refuse_created("The calling thread");
}

int contexts::device_of(CUstream created) {
  CUcontext context = nullptr;
  check_status(cuda_.cuStreamGetCtx_(created, &context), "Finding the stream's device");
  const int device = device_under(context);
  if (primary(device) != context && !is_green(created)) refuse_created("The stream");
  return device;
}

int contexts::device_under(CUcontext context) {
  for (int device = 0; device < device_count(); ++device) {
    if (primary_[device].load() == context) return device;
  }
  CUdevice handle = 0;
  check_status(cuda_.cuCtxPushCurrent_(context), "Finding a context's device");
  const CUresult status = cuda_.cuCtxGetDevice_(&handle);
  cuda_.cuCtxPopCurrent_(nullptr);
  check_status(status, "Finding a context's device");
  int device = 0;
  while (handle_of(device) != handle) ++device;
  return device;
}

bool contexts::is_green(CUstream stream) const {
  CUgreenCtx green = nullptr;
  return cuda_.cuStreamGetGreenCtx_ != nullptr &&
         cuda_.cuStreamGetGreenCtx_(stream, &green) == CUDA_SUCCESS && green != nullptr;
}

contexts::scope::scope(contexts& all, int device) : cuda_(all.cuda_) {
  CUcontext wanted = all.primary(device);
  CUcontext current = nullptr;
  check_status(cuda_.cuCtxGetCurrent_(&current), "Finding the current device");
  if (current != wanted) {
    check_status(cuda_.cuCtxPushCurrent_(wanted), "Selecting the device");
    pushed_ = true;
  }
  cuda_.cuThreadExchangeStreamCaptureMode_(&mode_);
}

contexts::scope::~scope() {
  cuda_.cuThreadExchangeStreamCaptureMode_(&mode_);
  if (pushed_) cuda_.cuCtxPopCurrent_(nullptr);
}

}  // namespace hostlink::detail
