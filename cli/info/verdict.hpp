#pragma once

#include <string>
#include <vector>

#include "finding.hpp"
#include "info/facts.hpp"

namespace hostlink::cli {

/// What keeps this machine's copies below what its parts allow. None rests on an unknown.
std::vector<finding> findings_in(const machine_facts& machine);

std::string machine_verdict(const machine_facts& machine);

}  // namespace hostlink::cli
