#include <algorithm>
#include <atomic>

#include "base/parallel.hpp"
#include "io/load.hpp"
#include "plan/batch.hpp"
#include "plan/file_copy.hpp"
#include "transfer/progress_meter.hpp"

namespace hostlink::detail {

void read_on_host(std::span<const array_ref> dst, std::span<const array_ref> src,
                  std::span<const std::string> names, const progress_function& progress) {
  batch work = make_batch(dst, src, {.convert = true, .names = names, .into_pageable = true});
  inflate_entries(src);
  std::size_t total = 0;
  for (segment& each : work.segments) {
    each.host_converts = true;
    if (each.layout) reorder(*each.layout, side::src);
    total += each.bytes;
  }
  const file_copy copy(direction::host_to_host, work.segments, {});
  const std::size_t packed = copy.packed_bytes();
  progress_meter meter(progress, total);
  std::atomic<std::size_t>& done = meter.begin_leg(total, packed);
  const auto read_piece = [&](std::size_t index) {
    const std::size_t start = index * huge_page_bytes;
    const std::size_t bytes = std::min(huge_page_bytes, packed - start);
    copy.run(start, nullptr, bytes);
    done += bytes;
  };
  try_each_in_parallel(ceil_div(packed, huge_page_bytes), read_piece,
                       1 + (packed / tuning::bytes_per_started_thread));
  work.held.check_reads();
  meter.finish();
}

}  // namespace hostlink::detail
