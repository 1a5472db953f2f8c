#include "saving/background.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "io/pending_save.hpp"
#include "memory/in_flight.hpp"
#include "saving/snapshot.hpp"

namespace hostlink::detail {
namespace {

struct background_saves {
  std::mutex mutex;
  std::shared_ptr<background_save> last;
  /// The thread that is starting one.
  std::thread::id starting;
};

background_saves& saves() {
  static auto* const instance = new background_saves;
  return *instance;
}

void tell_of_failure(background_save& ended, std::string_view consequence) {
  if (ended.told.exchange(true)) return;
  const std::string lead = text("The background save to {} failed{}.",
                                escaped(ended.path.native(), PATH_MAX), consequence);
  try {
    ended.result.get();
  } catch (const file_error& cause) {
    throw file_error(cause.path(), text("{} {}", lead, cause.cause()), cause.os_error());
  } catch (const error& cause) {
    throw error(cause.code(), text("{} {}", lead, cause.what()), cause.cuda_status());
  }
}

/// Returns once no save is running or starting. The caller's checks run with nothing held.
void wait_for_turn(bool takes_it, std::string_view consequence) {
  wait_until([&](const backoff&) {
    std::unique_lock lock(saves().mutex);
    if (saves().starting == std::this_thread::get_id()) {
      refuse("This thread is in the middle of starting another save.");
    }
    if (saves().starting != std::thread::id()) return poll_result::stalled;
    const std::shared_ptr<background_save> last = saves().last;
    if (!last) {
      if (takes_it) saves().starting = std::this_thread::get_id();
      return poll_result::finished;
    }
    lock.unlock();
    static_cast<void>(last->wait_for_end(no_deadline));
    lock.lock();
    if (saves().last == last) saves().last = nullptr;
    lock.unlock();
    tell_of_failure(*last, consequence);
    return poll_result::advanced;
  });
}

bool is_within(const std::filesystem::path& inner, const std::filesystem::path& outer) {
  const std::filesystem::path rest = inner.lexically_relative(outer);
  return !rest.empty() && *rest.begin() != "..";
}

void wait_before_reading(const std::filesystem::path& path) {
  std::unique_lock lock(saves().mutex);
  const std::shared_ptr<background_save> last = saves().last;
  lock.unlock();
  if (!last || last->told) return;
  const std::filesystem::path read = real_path(path);
  if (!is_within(read, last->path) && !is_within(last->path, read)) return;
  static_cast<void>(last->wait_for_end(no_deadline));
  tell_of_failure(*last, ", so the files there are older ones");
}

std::atomic<bool> lost_a_save{false};

// glibc lets an exit handler call `exit` again, and then runs the handlers that are left.
void fail_if_a_save_was_lost(int status, void* /*unused*/) {
  if (status == 0 && lost_a_save && !process::forked()) {
    std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  }
}

std::shared_ptr<background_save> start_save(save_plan plan, const save_order& order,
                                            std::size_t device_budget) {
  const auto copies = std::make_shared<snapshot>(plan.files, order, device_budget);
  const auto made = std::make_shared<background_save>();
  made->path = plan.path;
  plan.in_background = true;
  made->snapshot = copies->taking();
  const auto task = std::make_shared<std::packaged_task<void()>>(
      [plan = std::make_shared<save_plan>(std::move(plan)), copies,
       device = order.stream().device] {
        const memory_owner releasing = on_release([&] { copies->release(); });
        const check_scope naps([] {});  // A thread with no check would spin in the driver.
        copies->taking().wait();
        const save_plan own = std::move(*plan);
        own.run(device);
      });
  made->result = task->get_future().share();
  try {
    process::start_thread("hostlink-save", [task] { (*task)(); }).detach();
  } catch (const std::system_error&) {
    (*task)();  // Under a limit on threads, the caller writes.
  }
  return made;
}

}  // namespace

bool background_save::wait_for_end(clock::time_point deadline) const {
  const auto poll = [&](const backoff&) {
    process::require_usable();
    const auto until = std::min(deadline, clock::now() + tuning::check_period);
    return result.wait_until(until) == std::future_status::ready ? poll_result::finished
                                                                 : poll_result::advanced;
  };
  return wait_until(poll, deadline);
}

std::shared_ptr<background_save> save_in_background(save_plan plan, const save_order& order,
                                                    std::size_t device_budget) {
  // Handlers run in reverse order, so this one follows `finish_saving_at_exit`.
  [[maybe_unused]] static const int once = on_exit(fail_if_a_save_was_lost, nullptr);
  process::before_exit([]() noexcept { finish_saving_at_exit(); });
  set_save_waiter(wait_before_reading);
  wait_for_turn(true, not_begun);
  const memory_owner turn = on_release([] {
    const std::lock_guard lock(saves().mutex);
    saves().starting = {};
  });
  auto made = start_save(std::move(plan), order, device_budget);
  const std::lock_guard lock(saves().mutex);
  saves().last = made;
  return made;
}

bool finish_saving_at_exit() noexcept {
  const check_scope none;
  try {
    if (process::usable()) wait_for_turn(false, "");
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "hostlink: %s\n", failure.what()));
    lost_a_save = true;
  }
  return !lost_a_save;
}

void finish_background_save(std::string_view consequence) {
  process::require_usable();
  wait_for_turn(false, consequence);
}

}  // namespace hostlink::detail
