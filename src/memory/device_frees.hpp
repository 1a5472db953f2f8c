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
/// the device has when it is dropped.
std::shared_ptr<std::byte> new_device_memory(int device, std::size_t bytes);

/// Dropping such memory waits for that work, since the one way to track it breaks a graph capture.
/// A front end that can tell gives a `probe`, which says whether the calling thread captures none.
/// The memory is then freed later, and nothing waits.
void free_lazily_when(bool (*probe)());

}  // namespace hostlink::detail
