#pragma once

#include <hostlink/rows.hpp>

#include <optional>
#include <span>

#include "plan/batch.hpp"

namespace hostlink::detail {

/// Reads and checks the indices. A `blocking` call reads them after the work now in its stream.
/// `device` is as for `dispatch`.
batch make_row_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                     const row_options& options, bool blocking,
                     std::optional<int> device = std::nullopt);

}  // namespace hostlink::detail
