// CUDA is undefined in a forked child and once the process is exiting. This tracks both.
#pragma once

#include <hostlink/error.hpp>

#include <cstdlib>
#include <functional>
#include <thread>

namespace hostlink::detail::process {

/// Starts noticing forks. Call it before the first CUDA call.
void watch_forks();

/// Makes `usable()` false. Returns false in a forked child, which has nothing to wind down.
bool begin_exit() noexcept;

/// Runs `Hook`, a lambda with no captures, when this process, but not a forked child, exits.
/// `usable()` is false by then. Hooks run in reverse order, and before the exit handlers of
/// whatever was initialised earlier.
template <class Hook>
void at_exit(Hook) {
  std::atexit([] {
    if (begin_exit()) Hook()();
  });
}

/// Runs `finish` when this process, but not a forked child, exits, while `usable()` is still true.
/// There is one such function. Call this after the first CUDA call.
void before_exit(void (*finish)() noexcept);

/// Whether CUDA calls, hostlink's locks and its threads may be used.
bool usable() noexcept;

/// Whether this is a forked child, in which none of hostlink's threads exists.
bool forked() noexcept;

/// The error for a call made where `usable()` is false.
error unusable_error();

inline void require_usable() {
  if (!usable()) throw unusable_error();
}

/// The body of a destructor: skipped where CUDA is undefined, and silent about errors, which the
/// next call that can throw will meet again.
template <class Action>
void clean_up(const Action& action) noexcept {
  if (!usable()) return;
  try {
    action();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

/// Starts a named thread that leaves the application's signals to the application's threads.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace hostlink::detail::process
