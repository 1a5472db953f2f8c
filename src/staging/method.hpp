// Pure functions that choose how the device moves bytes. The thresholds are in base/tuning.hpp.
#pragma once

#include <cstddef>
#include <optional>

#include "array/strided.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

/// How the device moves bytes: all of a direct copy, or its share of a staged one.
enum class method {
  copies,  ///< One call of the copy engine for each run, or one batch of them.
  rows,    ///< The copy engine's two-dimensional copy.
  kernel,
};

/// What a choice may rest on, beyond the copy itself.
struct method_policy {
  /// Whether a kernel may run, and can reach both ends.
  bool kernels = true;
  /// Whether that kernel also reaches the copy's pageable end, at the speed of the link.
  bool coherent = false;
  /// For benchmarks and tests: this method is taken wherever it can serve at all.
  std::optional<method> forced_method = std::nullopt;

  /// What is left of a stream's policy for these ends, if that stream is on `device`.
  [[nodiscard]] method_policy between(endpoint to, endpoint from, int device) const;
};

/// The end that is on the host, if just one is.
inline std::optional<side> host_side(endpoint dst, endpoint src) {
  if (dst.on_host() == src.on_host()) return std::nullopt;
  return dst.on_host() ? side::dst : side::src;
}

/// Whether the innermost dimension is a matrix that the copy engine takes.
bool has_pitched_rows(const strided_layout& layout);

method choose_method(const strided_layout& layout, bool over_link, const method_policy& policy);

/// For one contiguous block among many.
method choose_block_method(std::size_t bytes, const method_policy& policy);

}  // namespace hostlink::detail
