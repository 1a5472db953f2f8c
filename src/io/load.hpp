#pragma once

#include <hostlink/dtype.hpp>
#include <hostlink/error.hpp>

#include <cstddef>
#include <filesystem>

namespace hostlink::detail {

/// What `load` makes of a tensor that is `stored` as one type, when it is asked for another.
dtype loaded_type(dtype stored, dtype wanted);

/// The error for a load that ran out of device memory. Drop what it had allocated first.
error does_not_fit(const std::filesystem::path& path, std::size_t needed, int device);

}  // namespace hostlink::detail
