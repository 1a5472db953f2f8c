#pragma once

#include <cstddef>
#include <optional>

#include "base/waiting.hpp"
#include "memory/host_pages.hpp"

namespace hostlink::detail {

/// New host memory that other threads fault in until its first part is taken. One thread at a time
/// may use it.
class page_reserve {
 public:
  /// Replaces what it has. It is left empty if the system has no memory or no thread for this.
  void fill(std::size_t bytes, int node);
  void clear();

  /// The next `bytes`, from the start of a huge page. With fewer left, it clears itself.
  std::optional<host_pages> take(std::size_t bytes);

 private:
  std::optional<host_pages> pages_;
  std::optional<background_task> faulting_;  // It ends before the pages go.
};

}  // namespace hostlink::detail
