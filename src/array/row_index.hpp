#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace hostlink::detail {

/// Counts negative indices from the end. Throws, calling them `name`, if one is outside `rows`.
void resolve_indices(std::span<std::int64_t> indices, std::int64_t rows, std::string_view name);

// These take resolved indices.

/// A row that is named twice.
std::optional<std::int64_t> first_repeat(std::span<const std::int64_t> indices, std::int64_t rows);

bool share_a_row(std::span<const std::int64_t> a, std::span<const std::int64_t> b);

}  // namespace hostlink::detail
