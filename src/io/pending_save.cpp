#include "io/pending_save.hpp"

#include <atomic>

#include "base/process.hpp"

namespace hostlink::detail {
namespace {

std::atomic<save_waiter> waiter{nullptr};

}  // namespace

void set_save_waiter(save_waiter wait) { waiter = wait; }

void wait_for_save_to(const std::filesystem::path& path) {
  const save_waiter wait = waiter.load();
  if (wait != nullptr && process::usable()) wait(path);
}

}  // namespace hostlink::detail
