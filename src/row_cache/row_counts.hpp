// What a row cache's counts say of it.
#pragma once

#include <hostlink/row_cache.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/row_work.hpp"
#include "row_cache/cache_layout.hpp"

namespace hostlink::detail {

/// The host's copy of one pool's counts.
struct pool_counts {
  pool_shape shape;
  codec::row_tally tally{};
  std::vector<std::uint32_t> of_rows{};
};

row_cache_report report_of(std::span<const pool_counts> pools);

/// A cache holds about the rows with the highest counts. So it would have had the uses of rows
/// whose counts were then above those of the last row that it has room for now.
double hit_rate_with(std::span<const pool_counts> pools, std::size_t capacity);

}  // namespace hostlink::detail
