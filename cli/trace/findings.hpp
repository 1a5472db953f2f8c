#pragma once

#include <string>
#include <vector>

#include "finding.hpp"
#include "trace/totals.hpp"

namespace hostlink::cli {

struct costed_finding {
  finding what;
  waste cost;
};

/// Those worth a change, the costliest first.
std::vector<costed_finding> findings_in(const trace_totals& totals);

std::string trace_verdict(const trace_totals& totals);

}  // namespace hostlink::cli
