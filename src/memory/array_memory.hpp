// Memory for new arrays that hostlink hands to a caller, recycled within a bound. Thread-safe.
#pragma once

#include <hostlink/device_array.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace hostlink::detail {

/// Pageable memory on huge pages, which the copy that fills it faults in. `bytes` is not 0.
std::shared_ptr<std::byte> new_host_array(std::size_t bytes);

/// Gives a new array from another allocator huge pages.
void prepare_host_array(std::span<std::byte> memory);
/// Gives the system the whole pages of an array that another allocator is about to free. Pinned
/// memory keeps its pages, which the device knows.
void discard_host_array(std::span<std::byte> memory);

/// The most that is kept of dropped host arrays.
std::size_t recycled_host_bound();

/// Device memory; `bytes` is not 0. Other libraries may use it in streams that hostlink never sees,
/// so it is reused only after all the work that the device had when it was dropped. Past the
/// bound it is freed.
std::shared_ptr<std::byte> new_device_array(int device, std::size_t bytes);

/// Freeing such memory waits for the device, since the one way to track the device's work breaks a
/// graph capture. A front end that can tell gives a `probe`, which says whether the calling thread
/// captures none. The memory is then freed once that work has ended, and nothing waits.
void free_lazily_when(bool (*probe)());

/// New arrays with the types and shapes of `forms`. With no allocator they are cut from one
/// allocation, which lasts until the last is dropped; each is aligned to 256 bytes, and an empty
/// one is null.
std::vector<device_array> new_device_arrays(std::span<const array_ref> forms, int device,
                                            const device_allocator& allocator);

/// Frees the device memory that is kept for reuse, or is due to be freed.
void trim_recycled_device();

std::size_t recycled_host_bytes();
std::size_t recycled_device_bytes();

/// Frees what is kept for reuse, and returns the host bytes among it.
std::size_t trim_recycled();
/// Frees the host's recycled memory alone, which waits for nothing, and returns its bytes.
std::size_t trim_recycled_host();

}  // namespace hostlink::detail
