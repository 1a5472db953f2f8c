#pragma once

#include <hostlink/rows.hpp>

#include <span>
#include <string_view>

#include "plan/batch.hpp"
#include "transfer/survey.hpp"

namespace hostlink::detail {

/// The number of rows in each of one side's layers, which errors call `name`.
std::int64_t rows_in(std::span<const array_ref> layers, std::size_t axis, std::string_view name);

/// Reads and checks the indices. A caller who waits reads them after the work now in its stream.
batch make_row_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                     const row_options& options, caller who);

}  // namespace hostlink::detail
