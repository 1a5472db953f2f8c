#pragma once

#include <hostlink/error.hpp>

#include <cstddef>
#include <filesystem>

namespace hostlink::detail {

/// The error for a load that ran out of device memory. Drop what it had allocated first.
error does_not_fit(const std::filesystem::path& path, std::size_t needed, int device);

}  // namespace hostlink::detail
