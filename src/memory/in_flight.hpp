// The ledger of copies in flight, which is the one way that memory is kept alive under them. A copy
// holds the owners that it was given, and those that were dropped while it ran. Thread-safe.
#pragma once

#include <hostlink/memory_kind.hpp>

#include <memory>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// Keeps some bytes alive. Any thread that calls hostlink may be the one to destroy it, so that
/// must not wait for the device or for an interpreter's lock.
using memory_owner = std::shared_ptr<const void>;

template <class Action>
memory_owner on_release(Action action) {
  return {nullptr, [action = std::move(action)](const void*) mutable { action(); }};
}

/// A front end's call. While it lives, each transfer that this thread leaves in flight holds
/// `kept`.
class call_scope {
 public:
  explicit call_scope(memory_owner kept);
  call_scope(const call_scope&) = delete;
  call_scope& operator=(const call_scope&) = delete;
  ~call_scope();

  /// Tells this thread's call, if it has one, that its checks have passed and writing begins.
  static void note_begun();
  [[nodiscard]] bool begun() const { return begun_; }
  [[nodiscard]] const memory_owner& kept() const { return kept_; }

 private:
  memory_owner kept_;
  call_scope* outer_;
  bool begun_ = false;
};

/// The end of one copy, as the owner of its memory sees it: success and failure are alike.
class completion {
 public:
  completion() = default;
  completion(const completion&) = delete;
  completion& operator=(const completion&) = delete;
  virtual ~completion() = default;

  /// Whether nothing touches the copy's ends any more. Does not block.
  virtual bool ended() noexcept = 0;
  virtual void wait_until_ended() noexcept = 0;
  /// Later work in `other` waits for the copy.
  virtual void wait_on(bound_stream other) = 0;
};

/// Enters a copy that has been enqueued in `stream`.
void track(std::shared_ptr<completion> copy, bound_stream stream,
           std::vector<address_range> touched, std::vector<memory_owner> owners = {});

/// Hands the owner of `range` to the copies in flight on it, or with none destroys it now.
void hold_for_copies(address_range range, memory_kind kind, memory_owner dropped);

bool any_in_flight();

/// Forgets the copies that have ended, which lets go of their owners.
void release_ended();

void wait_for_copies(address_range range);
/// Makes later work in `stream` wait for the copies in flight on `range`.
void follow_copies(address_range range, bound_stream stream);

/// Waits for one copy that holds a dropped owner of that kind of memory, and lets go of that. False
/// if there is none.
bool wait_for_dropped(memory_kind kind);

}  // namespace hostlink::detail
