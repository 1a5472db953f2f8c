// Numbers as people type them. `parse_size` is public.
#pragma once

#include <hostlink/config.hpp>

#include <optional>
#include <string_view>

namespace hostlink::detail {

/// A whole number and nothing else but white space.
std::optional<long long> parse_integer(std::string_view input);

/// A time with its unit, such as `12ms`, `0.5 s` or `80us`, in seconds. Throws as `parse_size`
/// does.
double parse_seconds(std::string_view input, std::string_view name);

}  // namespace hostlink::detail
