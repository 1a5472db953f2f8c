#pragma once

#include <string>
#include <string_view>

#include "bench/results.hpp"

namespace hostlink::cli {

std::string as_table(const bench_results& results);
std::string as_json(const bench_results& results);
std::string as_page(const bench_results& results);

// What the table and the page both say.
std::string bench_heading(const bench_results& results);
std::string_view title_of(std::string_view group);
std::string way_text(const memory_row& row);
inline constexpr std::string_view bench_footnote =
    "The figures for hostlink are from pageable memory. Every byte was checked.";

}  // namespace hostlink::cli
