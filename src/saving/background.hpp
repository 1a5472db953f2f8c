// The process has one save in the background at a time. Thread-safe.
#pragma once

#include <hostlink/transfer.hpp>

#include <atomic>
#include <filesystem>
#include <future>
#include <memory>
#include <string_view>

#include "base/backoff.hpp"
#include "saving/save_order.hpp"
#include "saving/save_plan.hpp"

namespace hostlink::detail {

struct background_save {
  std::filesystem::path path;
  transfer snapshot;
  std::shared_future<void> result;
  /// Whether the failure, if there is one, has been thrown to anyone.
  std::atomic<bool> told{false};

  /// Returns false at the deadline.
  [[nodiscard]] bool wait_for_end(clock::time_point deadline) const;
};

inline constexpr std::string_view not_begun = ", so this one was not begun";

/// Finishes the last background save, takes a snapshot, and has a thread write it.
std::shared_ptr<background_save> save_in_background(save_plan plan, const save_order& order,
                                                    std::size_t device_budget);

/// Waits for the last background save when no caller is left to hear of it. If it failed unnoticed,
/// this prints the cause and returns false, and an exit status of 0 becomes 1.
bool finish_saving_at_exit() noexcept;

/// Waits for the last background save, and throws its failure unless someone has been told of that.
/// `consequence` ends the message's first sentence.
void finish_background_save(std::string_view consequence = not_begun);

}  // namespace hostlink::detail
