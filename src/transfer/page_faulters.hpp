#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/waiting.hpp"
#include "plan/new_pages.hpp"

namespace hostlink::detail {

/// Short-lived threads that fault in a leg's new pages while its copy runs. The workers alone are
/// slow at that, since one that faults holds up its slot, and with it the ring.
class page_faulters {
 public:
  explicit page_faulters(std::shared_ptr<const new_pages> pages);
  page_faulters(const page_faulters&) = delete;
  page_faulters& operator=(const page_faulters&) = delete;
  /// Returns once none of them touches the pages.
  ~page_faulters() { stopping_ = true; }

 private:
  std::atomic<bool> stopping_{false};
  std::optional<background_task> task_;
};

}  // namespace hostlink::detail
