#include "transfer/page_faulters.hpp"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/parallel.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {

page_faulters::page_faulters(std::shared_ptr<const new_pages> pages) {
  const std::size_t bytes = pages->size() * huge_page_bytes;
  if (bytes < tuning::bytes_per_started_thread) return;
  try {
    task_.emplace("hostlink-helper", [this, bytes, pages = std::move(pages)] {
      // This thread is one of them, and `in_parallel` starts the others by the size.
      const std::size_t most = (tuning::page_faulters - 1) * tuning::bytes_per_started_thread;
      in_parallel(std::min(bytes, most), [&](std::size_t, std::size_t) {
        while (!stopping_.load() && pages->fault_in_next()) {
        }
      });
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the workers will do it.
  }
}

}  // namespace hostlink::detail
