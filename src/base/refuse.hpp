#pragma once

#include <hostlink/error.hpp>

#include <string>

namespace hostlink::detail {

/// For a bad argument, before anything has been written.
[[noreturn]] inline void refuse(const std::string& message, place where = place::here()) {
  throw error(errc::invalid_argument, message, 0, where);
}

}  // namespace hostlink::detail
