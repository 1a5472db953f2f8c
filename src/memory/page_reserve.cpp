#include "memory/page_reserve.hpp"

#include <new>
#include <system_error>

#include "base/bytes.hpp"
#include "base/parallel.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {

void page_reserve::fill(std::size_t bytes, int node) {
  clear();
  try {
    host_pages& pages = pages_.emplace(round_up(bytes, huge_page_bytes), node);
    pages.keep_from_children();
    faulting_.emplace("hostlink-helper", [all = address_range::of(pages.data(), pages.size())] {
      const auto fault_one = [&](std::size_t index) {
        const std::uintptr_t begin = all.begin + (index * huge_page_bytes);
        fault_in({begin, begin + huge_page_bytes});
      };
      try_each_in_parallel(all.size() / huge_page_bytes, fault_one, tuning::page_faulters);
    });
  } catch (const std::bad_alloc&) {
    clear();
  } catch (const std::system_error&) {
    clear();
  }
}

void page_reserve::clear() {
  faulting_.reset();
  pages_.reset();
}

std::optional<host_pages> page_reserve::take(std::size_t bytes) {
  faulting_.reset();
  if (pages_ && bytes <= pages_->size()) return pages_->split_off(bytes);
  clear();
  return std::nullopt;
}

}  // namespace hostlink::detail
