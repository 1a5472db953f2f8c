#pragma once

#include <hostlink/array_ref.hpp>

namespace hostlink::detail {

/// A row-major entry with the type and shape of `like`, whose bytes are zeros and take no memory.
array_ref zeros_like(const array_ref& like);

}  // namespace hostlink::detail
