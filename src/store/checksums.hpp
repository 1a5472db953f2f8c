#pragma once

#include <hostlink/array_ref.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "driver/driver.hpp"

namespace hostlink::detail {

using checksum = std::optional<std::uint64_t>;

/// Each array's checksum after the work now in `stream`, which this waits for. It covers the
/// strides and any gaps too. It is empty where no kernel can read the array, or the device has no
/// room.
std::vector<checksum> checksums_of(std::span<const array_ref> arrays, bound_stream stream);

}  // namespace hostlink::detail
