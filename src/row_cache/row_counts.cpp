#include "row_cache/row_counts.hpp"

#include <algorithm>
#include <array>

namespace hostlink::detail {

row_cache_report report_of(std::span<const pool_counts> pools) {
  row_cache_report report;
  for (const auto& [shape, tally, of_rows] : pools) {
    if (shape.keeps) report.wanted_bytes += tally.uses * shape.row_bytes;
    report.hit_bytes += (tally.hits - std::min(tally.hits, tally.prefetches)) * shape.row_bytes;
    report.moved_bytes += (tally.uses - tally.hits + tally.prefetches) * shape.row_bytes;
  }
  return report;
}

double hit_rate_with(std::span<const pool_counts> pools, std::size_t capacity) {
  std::vector<pool_shape> shapes;
  for (const pool_counts& each : pools) shapes.push_back(each.shape);
  const std::vector<std::uint32_t> slots = slots_within(shapes, capacity);
  double wanted = 0;
  double hit = 0;
  for (std::size_t at = 0; at < pools.size(); ++at) {
    std::array<double, codec::count_levels> rows_at{};
    for (const std::uint32_t count : pools[at].of_rows) ++rows_at.at(codec::level_of(count));
    double room = slots[at];
    double uses = 0;
    double hits = 0;
    for (std::size_t level = codec::count_levels; level-- > 0;) {
      const double held = std::min(room, rows_at.at(level));
      const double share = held < room ? 1 : held / std::max(rows_at.at(level), 1.0);
      uses += pools[at].tally.uses_by_level[level];
      hits += share * pools[at].tally.uses_by_level[level];
      room -= held;
    }
    // In passes over all rows, each has the least count when its turn comes. Those held still hit.
    const double held_share = slots[at] / std::max<double>(shapes[at].rows, 1);
    const auto row_bytes = static_cast<double>(shapes[at].row_bytes);
    wanted += uses * row_bytes;
    hit += std::max(hits, held_share * uses) * row_bytes;
  }
  return wanted > 0 ? hit / wanted : 0;
}

}  // namespace hostlink::detail
