#include "array/host_copy.hpp"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstdlib>
#include <span>

#include "array/conversion_loops.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

/// An application may flush subnormals or change the rounding, and workers inherit that.
class default_arithmetic {
 public:
  default_arithmetic() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  default_arithmetic(const default_arithmetic&) = delete;
  default_arithmetic& operator=(const default_arithmetic&) = delete;
  ~default_arithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

/// Takes a few columns of many rows at a time, so that each line is used whole while it is cached.
void copy_in_tiles(const strided_part& part) {
  std::array<run_list, tuning::tile_rows> all;
  run_walker walker(part);
  for (std::size_t count = all.size(); count == all.size();) {
    for (count = 0; count < all.size() && walker.next(all.at(count));) ++count;
    for (std::int64_t column = 0; column < part.layout.extents[part.layout.dims - 1];
         column += tuning::tile_columns) {
      for (const run_list& row : std::span(all).first(count)) {
        if (column >= row.count) continue;
        run_list some = row;
        some.dst = row.dst_at(column);
        some.src = row.src_at(column);
        some.count = std::min(tuning::tile_columns, row.count - column);
        copy_runs(some, store::cached);
      }
    }
  }
}

void copy_unchanged(const strided_part& part, store kind) {
  if (part.count > tuning::untiled_bytes && transposes(part.layout)) {
    copy_in_tiles(part);
    return;
  }
  run_walker walker(part);
  for (run_list runs; walker.next(runs);) copy_runs(runs, kind);
}

void convert_in_place(const strided_part& part, store kind) {
  const conversion& how = part.layout.convert;
  run_walker walker(part);
  for (run_list runs; walker.next(runs);) {
    const std::size_t bytes = runs.units * how.src_bytes;
    for (std::int64_t at = 0; at < runs.count; ++at) {
      prefetch_ahead(runs, at, bytes);
      convert_run(how, runs.dst_at(at), runs.src_at(at), runs.units, kind);
    }
  }
}

/// Short runs are packed, converted together, and spread out again.
void convert_through_buffers(const strided_part& part) {
  constexpr std::size_t units = 2048;
  alignas(cache_line_bytes) std::array<std::byte, units * sizeof(double)> before;
  alignas(cache_line_bytes) std::array<std::byte, units * sizeof(double)> after;
  strided_part some = part;
  for (const std::size_t end = part.first + part.count; some.first < end; some.first += units) {
    some.count = std::min(units, end - some.first);
    copy_unchanged(through_buffer(some, side::dst, before.data(), false), store::cached);
    convert_run(part.layout.convert, after.data(), before.data(), some.count, store::cached);
    copy_unchanged(through_buffer(some, side::src, after.data(), false), store::cached);
  }
}

}  // namespace

bool transposes(const strided_layout& layout) {
  constexpr auto line = static_cast<std::int64_t>(cache_line_bytes);
  const int inner = layout.dims - 1;
  const auto across = [&](const strided_layout::end& end) {
    return std::abs(end.strides[inner]) >= line && std::abs(end.strides[inner - 1]) < line;
  };
  return inner >= 1 && inner != layout.indexed_dim && layout.run < line &&
         (across(layout.dst) || across(layout.src));
}

void copy_on_host(const strided_part& part, store kind) {
  if (part.layout.convert.changes_bytes()) {
    const default_arithmetic exact;
    const bool long_runs = part.layout.dims == 0 || part.layout.run >= tuning::converted_run_units;
    long_runs ? convert_in_place(part, kind) : convert_through_buffers(part);
  } else {
    copy_unchanged(part, kind);
  }
}

}  // namespace hostlink::detail
