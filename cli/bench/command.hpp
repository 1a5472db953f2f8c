#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace hostlink::cli {

struct bench_options {
  std::optional<std::string> file;
  /// Left empty, device 0, and every device in the matrix of peers.
  std::optional<int> device;
  std::optional<std::size_t> max_size;
  bool json = false;
  std::optional<std::string> html;
};

/// Runs `hostlink bench` and prints its result. Throws on any failure, a wrong byte included.
void run_bench(const bench_options& options);

}  // namespace hostlink::cli
