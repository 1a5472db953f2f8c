// The two ways in which a stream writes a counter and then waits for another. Either step may be
// left out, but not both. The stream's context must be current.
#pragma once

#include <optional>
#include <string>

#include "driver/cuda/library.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

void count_on_device(const cuda_library& cuda, CUstream stream, std::optional<counter_value> write,
                     std::optional<counter_value> wait);

/// By a host function, which is slower, and holds up other streams' host functions while it waits.
/// That cannot deadlock: a stream that has reached a wait needs only the workers to go on.
void count_on_host(const cuda_library& cuda, CUstream stream, std::optional<counter_value> write,
                   std::optional<counter_value> wait);

/// Tries `count_on_device` in `idle`, with a counter that already has its value, and says why the
/// driver refuses, if it does.
std::optional<std::string> probe_counting(const cuda_library& cuda, CUstream idle,
                                          counter_value zero);

}  // namespace hostlink::detail
