// The device's side of a transfer of packed bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "memory/workspace.hpp"
#include "staging/staged_work.hpp"
#include "store/block_schedule.hpp"

namespace hostlink::detail {

/// Packing uses the first two windows, and keeps its blocks' counters in the third.
std::span<std::uint32_t> counters_in(const workspace& space);

/// Downloads each round while the workspace's stream packs the next. The counters hold the measured
/// sizes.
std::shared_ptr<const device_work> packing_work(std::shared_ptr<const block_schedule> schedule,
                                                std::shared_ptr<const workspace> space);

/// Uploads each round, and unpacks it in the workspace's stream while the next arrives.
std::shared_ptr<const device_work> unpacking_work(std::shared_ptr<const block_schedule> schedule,
                                                  std::shared_ptr<const workspace> space);

}  // namespace hostlink::detail
