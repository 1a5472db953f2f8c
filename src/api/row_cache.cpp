#include <hostlink/row_cache.hpp>

#include "base/profiler_range.hpp"
#include "row_cache/row_caching.hpp"

namespace hostlink {

using detail::row_caching;

row_cache::row_cache(const std::vector<cached_array>& arrays, const row_cache_options& options) {
  const detail::profiler_range range("hostlink row_cache");
  state_ = row_caching::make(arrays, options);
}

void row_cache::fetch(std::size_t array, const array_ref& indices, const array_ref& into,
                      stream_ref stream, const fetch_options& options) const {
  const detail::profiler_range range("hostlink fetch");
  row_caching::of(*this).fetch(array, indices, into, stream, options);
}

void row_cache::fetch_range(std::size_t array, std::int64_t first_row, const array_ref& into,
                            stream_ref stream) const {
  const detail::profiler_range range("hostlink fetch_range");
  row_caching::of(*this).fetch_range(array, first_row, into, stream);
}

void row_cache::prefetch(std::size_t array, const array_ref& likely, std::size_t most_rows,
                         stream_ref stream) const {
  const detail::profiler_range range("hostlink prefetch rows");
  row_caching::of(*this).prefetch(array, likely, most_rows, stream);
}

void row_cache::join(stream_ref stream) const { row_caching::of(*this).join(stream); }

launch_lease row_cache::lease_for_launch(stream_ref stream) const {
  return row_caching::of(*this).lease_for_launch(stream);
}

void row_cache::refresh() const { row_caching::of(*this).drop_replaced_values(); }

void row_cache::check() const { row_caching::of(*this).check(); }

row_cache_report row_cache::report() const { return report_of(row_caching::of(*this).counts()); }

double row_cache::hit_rate_with(std::size_t capacity) const {
  return detail::hit_rate_with(row_caching::of(*this).counts(), capacity);
}

}  // namespace hostlink
