#pragma once

#include <hostlink/api.hpp>

#include <cstddef>
#include <optional>

namespace hostlink {

/// When files are read through GPUDirect Storage.
enum class storage_mode {
  off,
  on,         ///< Whatever cuFile can serve, in its compatibility mode if need be.
  automatic,  ///< Large reads that are not cached, where it needs no compatibility mode.
};

/// Process-wide settings. A field that is left empty keeps its value.
struct config {
  /// Worker threads, 1 to 256. Overrides `HOSTLINK_THREADS`.
  std::optional<int> threads = std::nullopt;
  /// The most host memory that hostlink pins, in bytes. Overrides `HOSTLINK_PINNED_LIMIT`.
  /// Memory that is already pinned stays so.
  std::optional<std::size_t> pinned_limit = std::nullopt;
  /// Whether copies may launch kernels. Without them, scattered device ends are slower, and the
  /// host does all converting. Overrides `HOSTLINK_KERNELS`.
  std::optional<bool> kernels = std::nullopt;
  /// Overrides `HOSTLINK_GPUDIRECT_STORAGE`.
  std::optional<storage_mode> gpudirect_storage = std::nullopt;
};

/// Applies `changes`, all or none. Needs no GPU. Thread-safe, also while copies run.
HOSTLINK_API void configure(const config& changes);

}  // namespace hostlink
