#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "driver/cuda/library.hpp"

namespace hostlink::detail {

/// `driver::captured_addresses`. The stream's context must be current.
std::optional<std::vector<std::uintptr_t>> addresses_in_capture(const cuda_library& cuda,
                                                                CUstream capturing);

}  // namespace hostlink::detail
