#pragma once

#include <hostlink/config.hpp>

#include <atomic>
#include <cstddef>

namespace hostlink::detail {

/// The process's settings: defaults, then the environment, then `configure`.
class settings {
 public:
  /// Reads the environment on first use. Throws, each time, while a variable is malformed.
  static settings& get();

  /// Applies `changes`, or throws and applies none.
  void apply(const config& changes);

  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] std::size_t pinned_limit() const { return pinned_limit_; }
  [[nodiscard]] bool kernels() const { return kernels_; }
  /// How many devices to emulate; 0 selects CUDA.
  [[nodiscard]] int emulated_devices() const { return emulated_devices_; }

 private:
  settings();

  std::atomic<int> threads_;
  std::atomic<std::size_t> pinned_limit_;
  std::atomic<bool> kernels_;
  int emulated_devices_;
};

/// The default number of workers for a CPU budget: one CPU is left to the calling thread.
int default_workers(int cpu_budget);

}  // namespace hostlink::detail
