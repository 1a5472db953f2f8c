// CUDA's calls that keep device addresses apart from the memory behind them. The device's context
// must be current.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "driver/cuda/library.hpp"

namespace hostlink::detail {

/// Why the device lacks these calls, if it does.
std::optional<std::string> probe_virtual_memory(const cuda_library& cuda, CUdevice device);

std::size_t granularity_on(const cuda_library& cuda, CUdevice device);

/// Maps a new piece of memory at each `piece_bytes` of `addresses`, or maps none. The device and
/// any `peers` that allow it can use them. Returns the driver's status.
CUresult map_pieces(const cuda_library& cuda, CUdevice device, std::span<const CUdevice> peers,
                    std::span<std::byte> addresses, std::size_t piece_bytes);

}  // namespace hostlink::detail
