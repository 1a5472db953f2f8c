#include "driver/status.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/text.hpp"
#include "driver/cuda/library.hpp"

namespace hostlink {
namespace detail {
namespace {

errc classify(int cuda_status) {
  constexpr std::array sticky{214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  constexpr std::array unusable{
      status::stub_library, status::insufficient_driver, status::no_device, 802, 803, 804};
  constexpr int last_capture_status = 908;
  if (std::ranges::count(sticky, cuda_status) != 0) return errc::device_fault;
  if (std::ranges::count(unusable, cuda_status) != 0) return errc::no_device;
  if (cuda_status == status::out_of_memory) return errc::out_of_device_memory;
  if (cuda_status >= status::capture_unsupported && cuda_status <= last_capture_status) {
    return errc::capturing;
  }
  return errc::cuda;
}

std::string missing_device_cause(int cuda_status) {
  if (cuda_status == status::stub_library) {
    return "The libcuda.so.1 that was found is the toolkit's stub: take its folder off "
           "LD_LIBRARY_PATH.";
  }
  if (cuda_status == status::no_device) {
    return "The driver sees no GPU: check CUDA_VISIBLE_DEVICES, and that a container was given "
           "one.";
  }
  if (cuda_status != status::insufficient_driver) return "Check the driver with nvidia-smi.";
  // The runtime gives this one code both for no driver and for an old one.
  const auto version = installed_driver_version();
  if (!version) return "No NVIDIA driver is installed: libcuda.so.1 was not found.";
  return text(
      "The NVIDIA driver is too old, as it supports only CUDA {}: update it to 525 or later.",
      version_text(*version));
}

std::string advice(errc code, int cuda_status) {
  switch (code) {
    case errc::device_fault:
      return " The fault is most likely in an earlier kernel, not in this call, and only a new "
             "process recovers. Run the program under compute-sanitizer to find it.";
    case errc::no_device:
      return text(" {} HOSTLINK_DEVICE=emulated runs hostlink without a GPU, for testing.",
                  missing_device_cause(cuda_status));
    case errc::capturing:
      return " A CUDA graph is being captured: make this call before or after the capture.";
    default:
      return "";
  }
}

}  // namespace

error status_error(int cuda_status, std::string_view action, place where) {
  const auto status = static_cast<cudaError_t>(cuda_status);
  const errc code = classify(cuda_status);
  // The runtime's own words for this code blame an old driver even where there is none.
  const std::string words = cuda_status == status::insufficient_driver ? "there is no usable driver"
                                                                       : cudaGetErrorString(status);
  return {code,
          text("{} failed: {} ({}, {}).{}", action, words, cudaGetErrorName(status), cuda_status,
               advice(code, cuda_status)),
          cuda_status, where};
}

std::optional<std::string> refusal_in(int cuda_status, std::string_view action) {
  if (cuda_status == 0) return std::nullopt;
  if (classify(cuda_status) != errc::cuda) throw status_error(cuda_status, action);
  return status_error(cuda_status, action).what();
}

}  // namespace detail

void check(int cuda_status, place where) {
  if (cuda_status == 0) return;
  throw detail::status_error(cuda_status,
                             detail::text("The CUDA call at {}:{}", where.file, where.line), where);
}

}  // namespace hostlink
