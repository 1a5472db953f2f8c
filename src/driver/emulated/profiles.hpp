#pragma once

#include <hostlink/device.hpp>

#include <span>

#include "base/settings.hpp"

namespace hostlink::detail {

/// The traits of one device of an emulated machine.
device_traits emulated_traits(std::span<const emulated_profile> machine, int device);

}  // namespace hostlink::detail
