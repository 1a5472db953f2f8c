// Pure functions that choose how bytes travel. The thresholds are in base/tuning.hpp.
#pragma once

#include <hostlink/config.hpp>
#include <hostlink/device.hpp>

#include <cstddef>
#include <optional>

#include "array/strided.hpp"
#include "base/tuning.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

enum class route {
  direct,           ///< Work in the stream alone, which keeps stream order by itself.
  driver_pageable,  ///< Wait for the stream, then let the driver stage a small copy.
  inline_host,      ///< Wait for the stream, then copy on the calling thread.
  staged,           ///< Through a lane.
  relayed,          ///< From one device to another, through a lane's ring.
};

/// How the device moves bytes: all of a direct copy, or its share of a staged one.
enum class method {
  copies,  ///< One call of the copy engine for each run, or one batch of them.
  rows,    ///< Its two-dimensional copy.
  kernel,
};

enum class direction { upload, download, host_to_host };

/// What a choice may rest on, beyond the copy itself.
struct route_policy {
  /// Whether a kernel may run, and can reach both ends.
  bool kernels = true;
  /// Whether that kernel also reaches the copy's pageable end, at the speed of the link.
  bool coherent = false;
  /// For benchmarks and tests: these are taken wherever they can serve at all.
  std::optional<method> forced_method = std::nullopt;
  std::optional<route> forced_route = std::nullopt;
};

/// The process's overrides. Change them only while no copy is being started.
route_policy& policy_overrides();

/// For a copy with at least one end on the host.
inline direction direction_of(endpoint dst, endpoint src) {
  if (!dst.on_host()) return direction::upload;
  return src.on_host() ? direction::host_to_host : direction::download;
}

/// The end that is on the host, if just one is.
inline std::optional<side> host_side(endpoint dst, endpoint src) {
  if (dst.on_host() == src.on_host()) return std::nullopt;
  return dst.on_host() ? side::dst : side::src;
}

/// Whether the ends are in the memory of two devices.
inline bool between_devices(endpoint dst, endpoint src) {
  return dst.kind == memory_kind::device && src.kind == dst.kind && dst.device != src.device;
}

/// With software coherence a kernel could reach pageable memory too, but by page faults, which are
/// several times slower than staging and take the pages away from the host.
inline bool reaches_pageable(const device_traits& traits) {
  return traits.paradigm == unified_memory::hardware_coherent;
}

/// Before anything is known of the file.
inline bool wants_storage_route(storage_mode mode, const device_traits& traits, std::size_t bytes) {
  if (mode != storage_mode::automatic) return mode == storage_mode::on;
  return traits.gpudirect_storage && bytes >= tuning::min_storage_bytes;
}

/// For contiguous bytes.
inline route choose_route(endpoint dst, endpoint src, std::size_t bytes, bool blocking,
                          const route_policy& policy = {}) {
  if (dst.file != nullptr || src.file != nullptr) return route::staged;
  // Between two host ends the driver blocks the caller, even if both are pinned.
  if (dst.on_host() && src.on_host()) {
    return blocking && bytes <= tuning::inline_host_bytes ? route::inline_host : route::staged;
  }
  if (dst.kind != memory_kind::pageable && src.kind != memory_kind::pageable) return route::direct;
  const std::size_t small =
      dst.on_host() ? tuning::driver_download_bytes : tuning::driver_upload_bytes;
  if (blocking && bytes <= small) return route::driver_pageable;
  return policy.coherent ? route::direct : route::staged;
}

/// The end in whose order the units should be packed.
side choose_leader(endpoint dst, endpoint src, const strided_layout& layout,
                   const route_policy& policy);

/// Whether a conversion is the host's to do. It goes where it puts fewer bytes on the link.
bool converts_on_host(endpoint dst, endpoint src, const conversion& how,
                      const route_policy& policy);

/// For anything else: direct or staged.
route choose_strided_route(endpoint dst, endpoint src, const strided_layout& layout,
                           const route_policy& policy);

/// For ends on two devices: direct or relayed. `layout` is null for contiguous bytes.
route choose_peer_route(bool connected, const strided_layout* layout, bool kernels);

method choose_method(const strided_layout& layout, bool over_link, const route_policy& policy);

/// For one contiguous block among many.
method choose_block_method(std::size_t bytes, const route_policy& policy);

}  // namespace hostlink::detail
