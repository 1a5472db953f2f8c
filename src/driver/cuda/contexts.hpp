#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "driver/cuda/library.hpp"

namespace hostlink::detail {

/// The devices' primary contexts, which the CUDA runtime and the frameworks use too. Each is
/// retained when its device is first used, and never released.
class contexts {
 public:
  explicit contexts(const cuda_library& cuda);

  [[nodiscard]] int device_count() const { return static_cast<int>(primary_.size()); }
  [[nodiscard]] CUdevice handle_of(int device) const;
  CUcontext primary(int device);
  /// Throws if the thread has a context that is not a primary one.
  std::optional<int> current_device();
  /// Throws unless the stream is in a primary context, or in a green one, which is a part of that.
  int device_of(CUstream created);

  /// While it lives, a device is current and other threads' graph captures forbid nothing.
  class scope {
   public:
    scope(contexts& all, int device);
    scope(const scope&) = delete;
    scope& operator=(const scope&) = delete;
    ~scope();

   private:
    const cuda_library& cuda_;
    bool pushed_ = false;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 private:
  int device_under(CUcontext context);
  /// For a null stream, whether the current context is green.
  [[nodiscard]] bool is_green(CUstream stream) const;

  const cuda_library& cuda_;
  std::mutex retaining_;
  std::vector<std::atomic<CUcontext>> primary_;
};

}  // namespace hostlink::detail
