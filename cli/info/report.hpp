#pragma once

#include <string>

#include "info/facts.hpp"

namespace hostlink::cli {

std::string as_table(const machine_facts& machine);
std::string as_json(const machine_facts& machine);

}  // namespace hostlink::cli
