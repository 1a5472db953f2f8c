// Pages that need no other file and run no script.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "finding.hpp"

namespace hostlink::cli::html {

/// Safe between tags, and in an attribute's quotes.
std::string escaped(std::string_view text);

/// `body` is markup. Every other argument in this file is text.
std::string page(std::string_view title, std::string_view verdict, std::string_view body);

std::string heading(std::string_view text);
std::string paragraph(std::string_view text);
std::string list_of(const std::vector<finding>& findings);

/// The first row is the header. The first `text_columns` are text, and the rest numbers.
using rows = std::vector<std::vector<std::string>>;
std::string table(const rows& cells, std::size_t text_columns = 1);

}  // namespace hostlink::cli::html
