#pragma once

#include <hostlink/config.hpp>

#include <atomic>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "base/capability.hpp"

namespace hostlink::detail {

/// The kinds of GPU that can be emulated.
enum class emulated_profile { wsl, pcie, hmm, grace, nvlink };

/// The process's settings: defaults, then the environment, then `configure`.
class settings {
 public:
  /// Reads the environment on first use. Throws, each time, while a variable is malformed.
  static settings& get();

  /// Applies `changes`, or throws and applies none.
  void apply(const config& changes);

  [[nodiscard]] int threads() const { return threads_; }
  /// Whether the one worker has no CPU but the caller's.
  [[nodiscard]] bool has_one_cpu() const { return cpus_ == 1 && threads_ == 1; }
  [[nodiscard]] std::size_t pinned_limit() const { return pinned_limit_; }
  [[nodiscard]] bool kernels() const { return kernels_; }
  [[nodiscard]] storage_mode gpudirect_storage() const { return gpudirect_storage_; }
  /// What is to be treated as if the driver did not offer it.
  [[nodiscard]] std::span<const capability> turned_off() const { return turned_off_; }
  /// None selects CUDA.
  [[nodiscard]] std::span<const emulated_profile> emulated_devices() const {
    return emulated_devices_;
  }

 private:
  settings();

  int cpus_;
  std::atomic<int> threads_;
  std::atomic<std::size_t> pinned_limit_;
  std::atomic<bool> kernels_;
  std::atomic<storage_mode> gpudirect_storage_;
  std::vector<capability> turned_off_;
  std::vector<emulated_profile> emulated_devices_;
};

/// The default number of workers for a CPU budget: one CPU is left to the calling thread.
int default_workers(int cpu_budget);

}  // namespace hostlink::detail
