#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "base/bytes.hpp"
#include "base/process.hpp"
#include "base/settings.hpp"
#include "base/tuning.hpp"
#include "base/waiting.hpp"

namespace hostlink::detail {
namespace {

void share_out(std::size_t count, const std::function<void(std::size_t)>& action,
               std::size_t most_helpers, int node) {
  std::atomic<std::size_t> next{0};
  const auto take_parts = [&] {
    for (std::size_t index = 0; (index = next++) < count;) action(index);
  };
  const std::size_t wanted = std::min<std::size_t>(settings::get().threads(), most_helpers);
  std::vector<std::thread> helpers;
  helpers.reserve(wanted);
  try {
    while (helpers.size() < wanted) {
      helpers.push_back(process::start_thread("hostlink-helper", [&] {
        run_near(node, static_cast<int>(wanted));
        take_parts();
      }));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  take_parts();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace

void in_parallel(std::size_t total, const std::function<void(std::size_t, std::size_t)>& action,
                 int node) {
  const auto one_page = [&](std::size_t index) {
    const std::size_t start = index * huge_page_bytes;
    action(start, std::min(huge_page_bytes, total - start));
  };
  share_out(ceil_div(total, huge_page_bytes), one_page, total / tuning::bytes_per_started_thread,
            node);
}

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& action,
                          std::size_t threads) {
  if (count > 0) share_out(count, action, std::min(count, threads) - 1, no_node);
}

void try_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& action,
                          std::size_t threads) {
  std::atomic<bool> stopping{false};
  std::exception_ptr failure;
  const auto try_one = [&](std::size_t index) {
    try {
      const check_scope stoppable([&] {
        if (stopping.load()) throw interrupted{};
      });
      if (!stopping.load()) action(index);
    } catch (...) {
      if (!stopping.exchange(true)) failure = std::current_exception();
    }
  };
  std::optional<background_task> task;
  try {
    if (std::min(count, threads) > 1) {
      task.emplace("hostlink-helper", [&] { for_each_in_parallel(count, try_one, threads); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): this thread does it all.
  }
  for (std::size_t index = 0; !task && index < count; ++index) {
    check_scope::run_if_due();
    action(index);
  }
  try {
    if (task) task->wait();
  } catch (...) {
    stopping = true;
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hostlink::detail
