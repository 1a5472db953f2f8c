// Vector loops that move host memory, for the best instruction set that the CPU has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "array/strided.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {

enum class store {
  cached,     ///< For a destination that is read again soon.
  streaming,  ///< Bypasses the cache, which saves reading the destination first.
  /// Cached, and then pushed out to the cache that the cores share, where the device reads it
  /// fastest. That takes a third longer. Conversions do not heed it.
  demoted,
};

/// Whether this CPU tells `store::demoted` from `store::cached`.
bool can_demote();

/// Pushes what has been written there out to the cache that the cores share.
void demote(std::span<const std::byte> written);

/// Copies runs of bytes.
void copy_runs(const run_list& runs, store kind);

/// `memcpy`.
inline void copy_bytes(std::byte* dst, const std::byte* src, std::size_t bytes, store kind) {
  copy_runs({dst, src, 0, 0, nullptr, nullptr, 1, bytes}, kind);
}

/// Call it after streaming stores, so that a release that follows publishes them.
void fence_streaming_stores();

/// Fetches the start of a run some way after `at`, which no hardware prefetcher can foresee.
inline void prefetch_ahead(const run_list& runs, std::int64_t at, std::size_t run_bytes) {
  const std::size_t bytes = std::min(run_bytes, tuning::prefetch_bytes);
  const std::int64_t later =
      at + std::min<std::int64_t>(tuning::prefetch_runs, tuning::prefetch_bytes / bytes);
  if (later >= runs.count) return;
  const std::byte* start = runs.src_at(later);
  for (std::size_t line = 0; line < bytes; line += cache_line_bytes)
    __builtin_prefetch(start + line, 0, 2);
  __builtin_prefetch(start + bytes - 1, 0, 2);
}

}  // namespace hostlink::detail
