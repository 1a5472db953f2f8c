#pragma once

#include "wrap/child.hpp"
#include "wrap/options.hpp"

namespace hostlink::cli {

/// Runs `hostlink trace`, and reports.
ending run_traced(const wrap_options& options);

}  // namespace hostlink::cli
