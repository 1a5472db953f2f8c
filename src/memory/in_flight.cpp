#include "memory/in_flight.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>

#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

struct tracked_copy {
  std::shared_ptr<completion> end;
  std::vector<address_range> touched;
  std::vector<memory_owner> owners;
  std::bitset<4> dropped_kinds{};  ///< By `memory_kind`.

  [[nodiscard]] bool touches(address_range range) const {
    return std::ranges::any_of(touched, [&](address_range each) { return each.overlaps(range); });
  }
};

/// The thread tells per-thread streams apart, which all have one handle.
using stream_key = std::tuple<int, CUstream_st*, std::thread::id>;

struct ledger {
  std::mutex mutex;
  /// A stream's copies end in order, so only its oldest is asked. No queue is empty.
  std::map<stream_key, std::deque<tracked_copy>> by_stream;
  std::atomic<bool> empty{true};
  std::size_t tracked = 0;
};

ledger& the_ledger() {
  static auto* const instance = new ledger;
  return *instance;
}

thread_local call_scope* current_call = nullptr;

std::vector<std::shared_ptr<completion>> copies_on(address_range range) {
  std::vector<std::shared_ptr<completion>> found;
  const std::lock_guard lock(the_ledger().mutex);
  for (const auto& [key, copies] : the_ledger().by_stream) {
    for (const tracked_copy& each : copies) {
      if (each.touches(range)) found.push_back(each.end);
    }
  }
  return found;
}

}  // namespace

call_scope::call_scope(memory_owner kept)
    : kept_(std::move(kept)), outer_(std::exchange(current_call, this)) {}

call_scope::~call_scope() { current_call = outer_; }

void call_scope::note_begun() {
  if (current_call != nullptr) current_call->begun_ = true;
}

void track(std::shared_ptr<completion> copy, bound_stream stream,
           std::vector<address_range> touched, std::vector<memory_owner> owners) {
  const bool per_thread = is_stream(stream.handle, default_stream::per_thread);
  const stream_key key(stream.device, stream.handle,
                       per_thread ? std::this_thread::get_id() : std::thread::id());
  if (current_call != nullptr) owners.push_back(current_call->kept());
  ledger& book = the_ledger();
  std::unique_lock lock(book.mutex);
  book.by_stream[key].push_back({std::move(copy), std::move(touched), std::move(owners)});
  book.empty = false;
  if (++book.tracked % tuning::ledger_batch != 0) return;
  lock.unlock();
  release_ended();
}

void hold_for_copies(address_range range, memory_kind kind, memory_owner dropped) {
  bool held = false;
  {
    const std::lock_guard lock(the_ledger().mutex);
    for (auto& [key, copies] : the_ledger().by_stream) {
      for (tracked_copy& each : copies) {
        if (!each.touches(range)) continue;
        each.owners.push_back(dropped);
        each.dropped_kinds.set(static_cast<std::size_t>(kind));
        held = true;
      }
    }
  }
  dropped.reset();
  if (held) release_ended();
}

bool any_in_flight() { return !the_ledger().empty.load(); }

// Asking the driver and destroying an owner are both kept out of the lock, so the queues are looked
// up anew each time.
void release_ended() {
  ledger& book = the_ledger();
  if (book.empty.load()) return;
  std::vector<tracked_copy> released_on_return;
  std::unique_lock lock(book.mutex);
  for (auto next = book.by_stream.begin(); next != book.by_stream.end();) {
    const stream_key key = next->first;
    const std::shared_ptr<completion> oldest = next->second.front().end;
    lock.unlock();
    const bool ended = oldest->ended();
    lock.lock();
    const auto found = book.by_stream.find(key);
    if (ended && found != book.by_stream.end() && found->second.front().end == oldest) {
      released_on_return.push_back(std::move(found->second.front()));
      found->second.pop_front();
      if (found->second.empty()) book.by_stream.erase(found);
    }
    next = ended ? book.by_stream.lower_bound(key) : book.by_stream.upper_bound(key);
  }
  book.empty = book.by_stream.empty();
}

void wait_for_copies(address_range range) {
  for (const auto& each : copies_on(range)) each->wait_until_ended();
}

void follow_copies(address_range range, bound_stream stream) {
  for (const auto& each : copies_on(range)) each->wait_on(stream);
}

bool wait_for_dropped(memory_kind kind) {
  std::unique_lock lock(the_ledger().mutex);
  for (const auto& [key, copies] : the_ledger().by_stream) {
    const auto holder = std::ranges::find_if(copies, [&](const tracked_copy& each) {
      return each.dropped_kinds.test(static_cast<std::size_t>(kind));
    });
    if (holder == copies.end()) continue;
    const std::array awaited{copies.front().end, holder->end};
    lock.unlock();
    for (const auto& each : awaited) each->wait_until_ended();
    release_ended();
    return true;
  }
  return false;
}

}  // namespace hostlink::detail
