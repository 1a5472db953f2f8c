#include "transfer/page_faulters.hpp"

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
      in_parallel(bytes, [&](std::size_t, std::size_t) {
        if (!stopping_.load()) pages->fault_in_next();
      });
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the workers will do it.
  }
}

}  // namespace hostlink::detail
