#pragma once

#include <hostlink/api.hpp>

#include <cstddef>

namespace hostlink {

/// Where hostlink's memory is, in bytes. The first five fields are disjoint, and all pinned.
struct pool_statistics {
  std::size_t in_use = 0;           ///< In live pinned buffers.
  std::size_t deferred = 0;         ///< In dropped buffers whose copies have not ended.
  std::size_t cached = 0;           ///< Free in the pool.
  std::size_t registered = 0;       ///< Pinned in place by `pin_guard`.
  std::size_t staging = 0;          ///< In the lanes that stage pageable copies.
  std::size_t limit = 0;            ///< The cap on their sum.
  std::size_t recycled_host = 0;    ///< Pageable memory of dropped results, kept for reuse.
  std::size_t recycled_device = 0;  ///< Device memory of dropped results, kept for reuse.
};

/// Does not block. Thread-safe.
[[nodiscard]] HOSTLINK_API pool_statistics pool_stats();

/// Returns free and recycled memory and the last save's snapshot to the system, and frees dropped
/// device buffers whose copies have ended. Returns the host bytes released. If there is anything to
/// free, the driver waits for the whole device. Thread-safe.
HOSTLINK_API std::size_t trim();

}  // namespace hostlink
