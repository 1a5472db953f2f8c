#include "base/waiting.hpp"

#include <memory>

#include "base/process.hpp"

namespace hostlink::detail {
namespace {

thread_local check_scope* innermost_scope = nullptr;

}  // namespace

check_scope::check_scope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_scope, this)) {}

check_scope::~check_scope() { innermost_scope = outer_; }

bool check_scope::active() { return innermost_scope != nullptr && innermost_scope->check_; }

void check_scope::run_if_due() {
  if (!active()) return;
  check_scope& scope = *innermost_scope;
  if (clock::now() < scope.due_) return;
  if (scope.due_ != clock::time_point{}) {  // A short wait is spared the checks.
    const check_scope not_again;
    for (const check_scope* each = &scope; each != nullptr && each->check_; each = each->outer_) {
      each->check_();
    }
  }
  scope.due_ = clock::now() + tuning::check_period;
}

background_task::background_task(const char* name, std::function<void()> work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  result_ = task->get_future().share();
  thread_ = process::start_thread(name, [this, task] {
    const check_scope stoppable([this] {
      if (stopping_.load()) throw interrupted{};
    });
    (*task)();
  });
}

background_task::~background_task() {
  stopping_ = true;
  thread_.join();
}

bool background_task::done(clock::duration patience) const {
  if (result_.wait_for(patience) != std::future_status::ready) return false;
  result_.get();
  return true;
}

void background_task::wait() const {
  wait_until([&](const backoff&) {
    return done(tuning::check_period) ? poll_result::finished : poll_result::advanced;
  });
}

}  // namespace hostlink::detail
