#pragma once

#include <hostlink/device.hpp>

#include "driver/cuda/contexts.hpp"
#include "driver/cuda/library.hpp"

namespace hostlink::detail {

/// Creates no context.
device_traits query_traits(const cuda_library& cuda, const contexts& devices, int device);

/// Whether the device reaches registered memory at an address other than the host's, as in WSL.
bool remaps_registered(const cuda_library& cuda, const contexts& devices, int device);

/// Whether the device has no memory of its own, and shares the host's.
bool is_integrated(const cuda_library& cuda, const contexts& devices, int device);

}  // namespace hostlink::detail
