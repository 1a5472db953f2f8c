// Destinations in memory that has yet to be faulted in.
//
// Workers write neighbouring pieces at once. Left alone, all of them would fault on one huge page,
// and the system would clear a page for each and keep one.
#pragma once

#include <atomic>
#include <span>
#include <utility>
#include <vector>

#include "plan/plan.hpp"

namespace hostlink::detail {

/// The huge pages under a leg's destinations, in the order in which it writes them. Thread-safe.
class new_pages {
 public:
  /// What the leg writes to one page, and where that lies among its packed bytes.
  struct page {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::vector<address_range> parts{};
  };

  explicit new_pages(std::vector<page> pages) : pages_(std::move(pages)), present_(pages_.size()) {}

  [[nodiscard]] std::size_t size() const { return pages_.size(); }
  /// Faults in the first page that no thread has taken. False if there is none.
  bool fault_in_next() const;
  /// Returns once the pages under some of the leg's packed bytes are present.
  void await(std::size_t offset, std::size_t bytes) const;

 private:
  std::vector<page> pages_;
  mutable std::vector<std::atomic<bool>> present_;
  mutable std::atomic<std::size_t> claimed_{0};
};

/// The destinations of `segments` that lie in `untouched`, with neighbours joined.
std::vector<address_range> untouched_among(const segment_list& segments,
                                           std::span<const address_range> untouched);

/// Has the workers of a staged leg wait for each huge page, or fault it in if no other thread has.
/// Destinations that they write out of order are left in the leg's `untouched`.
void fault_in_as_it_goes(leg& staged, std::span<const address_range> untouched);

}  // namespace hostlink::detail
