#pragma once

#include <vector>

#include "bench/results.hpp"
#include "bench/workspace.hpp"
#include "progress.hpp"

namespace hostlink::cli {

/// Times kernels and the host on each kind of memory that both can use. Throws on a wrong byte.
std::vector<memory_row> measure_memory_kinds(workspace& space, const progress_line& progress);

/// Times a copy from each of `devices` to each. Throws on a wrong byte.
std::vector<peer_row> measure_peers(workspace& space, const std::vector<int>& devices,
                                    const progress_line& progress);

}  // namespace hostlink::cli
