#include "memory/untracked.hpp"

#include <map>
#include <mutex>
#include <utility>

namespace hostlink::detail {
namespace {

struct untracked_memory {
  std::mutex mutex;
  std::multimap<int, memory_owner> by_device;
};

untracked_memory& untracked() {
  static auto* const instance = new untracked_memory;
  return *instance;
}

}  // namespace

void hold_untracked(int device, memory_owner owner) {
  const std::lock_guard lock(untracked().mutex);
  untracked().by_device.emplace(device, std::move(owner));
}

void release_untracked() {
  std::unique_lock lock(untracked().mutex);
  auto taken = std::exchange(untracked().by_device, {});
  lock.unlock();
  try {
    for (const auto& each : taken) driver::get().wait_for_device(each.first);
  } catch (...) {
    lock.lock();
    untracked().by_device.merge(taken);
    throw;
  }
}

}  // namespace hostlink::detail
