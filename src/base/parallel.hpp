#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/numa.hpp"

namespace hostlink::detail {

/// Calls `action(offset, bytes)`, which must not throw, for each huge page's worth of `total`. It
/// runs on the caller, and on as many short-lived threads near `node` as the size pays for.
void in_parallel(std::size_t total, const std::function<void(std::size_t, std::size_t)>& action,
                 int node = no_node);

/// Calls `action(index)`, which must not throw, for each index below `count`.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& action,
                          std::size_t threads = SIZE_MAX);

/// `for_each_in_parallel` for an action that may throw, or take long. The first exception, or one
/// from this thread's checks, stops the other actions at their next `check_scope::run_if_due`.
void try_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& action,
                          std::size_t threads);

}  // namespace hostlink::detail
