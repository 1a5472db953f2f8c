// The device's side of a transfer of packed bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "memory/workspace.hpp"
#include "staging/staged_work.hpp"
#include "store/block_schedule.hpp"

namespace hostlink::detail {

/// Packing uses the first window alone, and keeps its blocks' counters in the second.
std::span<std::uint32_t> counters_in(const workspace& space);

/// Packs each round, and downloads it. The counters hold the measured sizes. Packing is many times
/// faster than new host memory, so both share a stream.
std::shared_ptr<const device_work> packing_work(std::shared_ptr<const block_schedule> schedule,
                                                std::shared_ptr<const workspace> space);

/// Uploads each round, and unpacks it in the workspace's stream while the next arrives.
std::shared_ptr<const device_work> unpacking_work(std::shared_ptr<const block_schedule> schedule,
                                                  std::shared_ptr<const workspace> space);

}  // namespace hostlink::detail
