#include "memory/device_frees.hpp"

#include <hostlink/device_buffer.hpp>

#include <list>
#include <mutex>
#include <utility>

#include "base/backoff.hpp"
#include "base/monitor.hpp"
#include "base/process.hpp"
#include "driver/pooled_event.hpp"
#include "memory/in_flight.hpp"

namespace hostlink::detail {
namespace {

/// Memory that is free once the device has passed `fence`.
struct fenced_memory {
  fenced_memory(int device, void* start) : fence(device), memory(start) {}

  pooled_event fence;
  void* memory;
};

struct pending_frees {
  std::mutex mutex;
  std::list<std::function<void()>> due;
  std::mutex fenced_mutex;  // Held while freeing, so that whoever has had it sees the memory free.
  std::list<fenced_memory> fenced;
};

pending_frees& pending() {
  static auto* const instance = new pending_frees;
  return *instance;
}

bool run_due() {
  std::unique_lock lock(pending().mutex);
  const auto taken = std::exchange(pending().due, {});
  lock.unlock();
  for (const auto& each : taken) each();
  return !taken.empty();
}

/// Returns whether any memory is still waiting for its fence.
bool free_fenced() {
  const std::lock_guard lock(pending().fenced_mutex);
  pending().fenced.remove_if([](const fenced_memory& each) {
    bool busy = false;
    process::clean_up([&] {
      busy = !driver::get().event_done(each.fence.device(), each.fence.get());
      if (!busy) driver::get().free_unused(each.fence.device(), each.memory);
    });
    return !busy;
  });
  return !pending().fenced.empty();
}

monitor& fence_monitor() {
  static auto* const instance = [] {
    auto* made = new monitor(free_fenced);
    process::at_exit([] { fence_monitor().stop(); });
    return made;
  }();
  return *instance;
}

// While the driver's usual free waits for the device, it also holds up every other thread's calls.
void free_lazily(int device, void* memory) {
  std::list<fenced_memory> one;
  driver::get().record_device(device, one.emplace_back(device, memory).fence.get());
  std::unique_lock lock(pending().fenced_mutex);
  pending().fenced.splice(pending().fenced.end(), one);
  lock.unlock();
  // On an idle device, the memory is then free for whatever the caller allocates next.
  for (const backoff pace; free_fenced(); pace.pause()) {
    if (pace.spinning()) continue;
    fence_monitor().start();
    fence_monitor().notice();
    break;
  }
}

template <class Free>
std::shared_ptr<std::byte> allocate_with(int device, std::size_t bytes, Free free) {
  return {static_cast<std::byte*>(allocate_device(bytes, {device})), [=](std::byte* memory) {
            if (memory != nullptr) process::clean_up([&] { free(device, memory); });
          }};
}

}  // namespace

void free_after_copies(address_range range, std::function<void()> free) {
  hold_for_copies(range, memory_kind::device, on_release([free = std::move(free)]() mutable {
                    const std::lock_guard lock(pending().mutex);
                    pending().due.push_back(std::move(free));
                  }));
  release_ended();
  run_due();
}

bool finish_frees() {
  release_ended();
  std::unique_lock lock(pending().fenced_mutex);
  const auto taken = std::exchange(pending().fenced, {});
  lock.unlock();
  for (const fenced_memory& each : taken) {
    driver::get().free(each.fence.device(), allocation_kind::device, each.memory);
  }
  return run_due() || !taken.empty();
}

std::shared_ptr<std::byte> new_device_scratch(int device, std::size_t bytes) {
  return allocate_with(device, bytes,
                       [](int on, void* memory) { driver::get().free_unused(on, memory); });
}

std::shared_ptr<std::byte> new_device_memory(int device, std::size_t bytes, bool (*lazily)()) {
  return allocate_with(device, bytes, [lazily](int on, void* memory) {
    lazily() ? free_lazily(on, memory) : driver::get().free(on, allocation_kind::device, memory);
  });
}

}  // namespace hostlink::detail
