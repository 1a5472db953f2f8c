#pragma once

#include <string>
#include <vector>

#include "trace/totals.hpp"
#include "wrap/child.hpp"

namespace hostlink::cli {

struct trace_result {
  const std::vector<std::string>& command;
  ending end;
  const trace_totals& totals;
};

std::string as_table(const trace_result& result);
std::string as_json(const trace_result& result);
/// `timeline` is markup.
std::string as_page(const trace_result& result, const std::string& timeline);

}  // namespace hostlink::cli
