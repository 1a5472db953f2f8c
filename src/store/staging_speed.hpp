#pragma once

#include <cstddef>
#include <span>

#include "driver/driver.hpp"

namespace hostlink::detail {

/// Whether the workers are too few or too slow here to fill the link from pageable memory. That is
/// timed once for each device and number of workers, by uploading from `sample` in an idle stream.
/// False until a sample has been large enough. Thread-safe.
bool staging_falls_short(std::span<const std::byte> sample, bound_stream stream);

}  // namespace hostlink::detail
