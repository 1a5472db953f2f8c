#include "base/process.hpp"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <utility>

namespace hostlink::detail::process {
namespace {

enum class phase { running, forked, exiting };
std::atomic<phase> current{phase::running};
std::atomic<void (*)() noexcept> finisher{nullptr};

/// Blocks every signal but those that a thread causes itself, until it is destroyed.
class signals_blocked {
 public:
  signals_blocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

void watch_forks() {
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { current = phase::forked; });
}

bool begin_exit() noexcept {
  if (forked()) return false;
  if (const auto finish = finisher.exchange(nullptr)) finish();
  current = phase::exiting;
  return true;
}

void before_exit(void (*finish)() noexcept) {
  if (finisher.exchange(finish) == nullptr) at_exit([] {});
}

bool usable() noexcept { return current.load() == phase::running; }

bool forked() noexcept { return current.load() == phase::forked; }

error unusable_error() {
  if (forked()) {
    return {errc::process_state,
            "This process was forked after its parent used hostlink, and CUDA does not survive a "
            "fork. Start the child with exec (in Python, the \"spawn\" method), or fork first."};
  }
  return {errc::process_state,
          "The process is exiting, and CUDA cannot be used any more. Wait for transfers before "
          "main returns."};
}

std::thread start_thread(const char* name, std::function<void()> body) {
  const signals_blocked inherited;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace hostlink::detail::process
