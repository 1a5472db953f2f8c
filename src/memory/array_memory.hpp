// Memory for new arrays that hostlink hands to a caller, recycled within a bound. Thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace hostlink::detail {

/// Pageable memory on huge pages, already faulted in. `bytes` is not 0.
std::shared_ptr<std::byte> new_host_array(std::size_t bytes);

/// Device memory; `bytes` is not 0. Other libraries may use it in streams that hostlink never sees,
/// so it is reused only after all the work that the device had when it was dropped. Past the
/// bound it is freed, as `new_device_memory` is.
std::shared_ptr<std::byte> new_device_array(int device, std::size_t bytes);

/// Splits arrays of these sizes into runs that share an allocation, and returns each run's length.
std::vector<std::size_t> slab_lengths(std::span<const std::size_t> sizes);

/// Device memory for several arrays, in one allocation that lasts until the last is dropped. Each
/// is aligned to 256 bytes, and an empty one is null.
std::vector<std::shared_ptr<std::byte>> new_device_slab(int device,
                                                        std::span<const std::size_t> sizes);

/// Frees the device memory that is kept for reuse, or is due to be freed.
void trim_recycled_device();

std::size_t recycled_host_bytes();
std::size_t recycled_device_bytes();

/// Frees what is kept for reuse, and returns the host bytes among it.
std::size_t trim_recycled();

}  // namespace hostlink::detail
