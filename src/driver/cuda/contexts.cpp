#include "driver/cuda/contexts.hpp"

#include <hostlink/error.hpp>

#include "base/refuse.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

int count_devices(const cuda_library& cuda) {
  int count = 0;
  check_status(cuda.cuDeviceGetCount_(&count), "Counting the devices");
  if (count == 0) throw status_error(status::no_device, "Starting CUDA");
  return count;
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
  return device_of(context);
}

int contexts::device_of(CUcontext context) {
  for (int device = 0; device < device_count(); ++device) {
    if (primary_[device].load() == context) return device;
  }
  CUdevice handle = 0;
  check_status(cuda_.cuCtxPushCurrent_(context), "Finding a context's device");
  const CUresult status = cuda_.cuCtxGetDevice_(&handle);
  cuda_.cuCtxPopCurrent_(nullptr);
  check_status(status, "Finding a context's device");
  for (int device = 0; device < device_count(); ++device) {
    if (handle_of(device) == handle && primary(device) == context) return device;
  }
  refuse(
      "The stream or the calling thread uses a context made with cuCtxCreate. hostlink "
      "works in a device's primary context, as the CUDA runtime does.");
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
