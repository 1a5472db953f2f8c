#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/tuning.hpp"

namespace hostlink::detail {

using clock = std::chrono::steady_clock;

/// Tells the CPU that this is a spin, which frees the core for its sibling thread.
inline void relax() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

/// Paces a thread that polls: it spins briefly, then naps.
class backoff {
 public:
  explicit backoff(clock::duration spin_time = tuning::spin_time) : spin_time_(spin_time) {}

  /// Call after progress.
  void reset() { start_ = clock::now(); }

  [[nodiscard]] bool spinning() const { return clock::now() - start_ < spin_time_; }

  /// A fraction of the time waited so far, so that a nap adds little to any wait.
  [[nodiscard]] clock::duration nap() const {
    return std::clamp<clock::duration>((clock::now() - start_) / 16, tuning::min_nap,
                                       tuning::max_nap);
  }

  void pause() const {
    if (spinning()) {
      relax();
    } else {
      std::this_thread::sleep_for(nap());
    }
  }

 private:
  clock::duration spin_time_;
  clock::time_point start_ = clock::now();
};

/// Locks a mutex that is only ever held briefly, for which sleeping costs more than the wait.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  for (int attempt = 0; attempt < 256; ++attempt) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    relax();
  }
  return std::unique_lock(mutex);
}

}  // namespace hostlink::detail
