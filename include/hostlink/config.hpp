#pragma once

#include <hostlink/api.hpp>

#include <cstddef>
#include <optional>
#include <string_view>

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

/// A size such as `4096`, `512M`, `2GiB` or `1.5 gb`, in any case. `kB`, `MB`, `GB` and `TB` are
/// powers of 1000; `K`, `Ki` and `KiB` and their like are powers of 1024, as in coreutils. Errors
/// call the value `name`.
[[nodiscard]] HOSTLINK_API std::size_t parse_size(std::string_view value, std::string_view name);
/// "off", "on" or "auto". Errors call the value `name`.
[[nodiscard]] HOSTLINK_API storage_mode parse_storage_mode(std::string_view value,
                                                           std::string_view name);

/// Applies `changes`, all or none. Needs no GPU. Thread-safe, also while copies run.
HOSTLINK_API void configure(const config& changes);

}  // namespace hostlink
