#pragma once

#include <cstddef>

#include "base/tuning.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

enum class route {
  direct,           ///< The driver's asynchronous copy, which keeps stream order by itself.
  driver_pageable,  ///< Wait for the stream, then let the driver stage a small copy.
  inline_host,      ///< Wait for the stream, then copy on the calling thread.
  staged,           ///< Through a lane.
};

enum class direction { upload, download, host_to_host };

/// For a copy with at least one end on the host.
inline direction direction_of(endpoint dst, endpoint src) {
  if (!dst.on_host()) return direction::upload;
  return src.on_host() ? direction::host_to_host : direction::download;
}

inline route choose_route(endpoint dst, endpoint src, std::size_t bytes, bool blocking) {
  if (dst.file != nullptr || src.file != nullptr) return route::staged;
  // Between two host ends the driver blocks the caller, even if both are pinned.
  if (dst.on_host() && src.on_host()) {
    return blocking && bytes <= tuning::inline_host_bytes ? route::inline_host : route::staged;
  }
  if (dst.kind != memory_kind::pageable && src.kind != memory_kind::pageable) return route::direct;
  const std::size_t small =
      dst.on_host() ? tuning::driver_download_bytes : tuning::driver_upload_bytes;
  return blocking && bytes <= small ? route::driver_pageable : route::staged;
}

/// For ends that are not both contiguous and in the same order: workers pack the host's end, and a
/// kernel the device's.
inline route choose_strided_route(endpoint dst, endpoint src) {
  return dst.on_host() || src.on_host() ? route::staged : route::direct;
}

}  // namespace hostlink::detail
