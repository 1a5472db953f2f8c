// Freeing device memory and unpinning wait for the whole device, so they are left due for a thread
// that may wait, or done in a way that does not. Thread-safe.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/bytes.hpp"

namespace hostlink::detail {

/// Runs `free` now, with any others that are due. If copies are in flight on `range`, it becomes
/// due when they have ended.
void free_after_copies(address_range range, std::function<void()> free);

/// Runs the frees that are due, waiting for the device if need be. False if there were none.
bool finish_frees();

/// Device memory that only hostlink's own work uses, and that is dropped after that work has ended.
/// Freeing it waits for nothing.
std::shared_ptr<std::byte> new_device_scratch(int device, std::size_t bytes);

/// Device memory that other libraries may use in any stream. It is freed after all the work that
/// the device has when it is dropped: lazily if `lazily` says so then, and otherwise by waiting.
std::shared_ptr<std::byte> new_device_memory(int device, std::size_t bytes, bool (*lazily)());

}  // namespace hostlink::detail
