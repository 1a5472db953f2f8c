#pragma once

#include "wrap/child.hpp"
#include "wrap/options.hpp"

namespace hostlink::cli {

/// Runs `hostlink run`, and reports.
ending run_rerouted(const wrap_options& options);

}  // namespace hostlink::cli
