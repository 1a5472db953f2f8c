// CUDA status codes as errors. The runtime and the driver number their shared codes alike.
#pragma once

#include <hostlink/error.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace hostlink::detail {

/// The codes that hostlink acts on.
namespace status {
inline constexpr int invalid_value = 1;
inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
inline constexpr int stub_library = 34;
inline constexpr int insufficient_driver = 35;
inline constexpr int no_device = 100;
inline constexpr int invalid_handle = 400;
inline constexpr int not_ready = 600;
inline constexpr int illegal_address = 700;
inline constexpr int already_registered = 712;
inline constexpr int not_registered = 713;
inline constexpr int not_supported = 801;
inline constexpr int capture_unsupported = 900;
inline constexpr int capture_unjoined = 904;
}  // namespace status

/// The error for `cuda_status`, with its cause and remedy. `action` completes "... failed".
error status_error(int cuda_status, std::string_view action, place where = place::here());

/// For a call that tried a capability: why the driver lacks it, or nothing after a success. Throws
/// for a failure that says nothing about that, as a dead context or a lack of memory does.
std::optional<std::string> refusal_in(int cuda_status, std::string_view action);

inline void check_status(int cuda_status, std::string_view action, place where = place::here()) {
  if (cuda_status != 0) throw status_error(cuda_status, action, where);
}

}  // namespace hostlink::detail
