#include "memory/pinned_pool.hpp"

#include <algorithm>
#include <utility>

#include "base/process.hpp"
#include "base/settings.hpp"
#include "base/tuning.hpp"
#include "driver/device_wait.hpp"
#include "memory/in_flight.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t block_alignment = 256;

bool is_small(std::size_t bytes) { return bytes <= tuning::small_block_bytes; }

std::size_t block_bytes(std::size_t bytes) {
  return round_up(bytes, is_small(bytes) ? block_alignment : page_bytes());
}

/// Small blocks are kept apart, so that a long-lived one cannot hold a large region.
int group_of(std::size_t bytes, int node, bool write_combined) {
  return ((node - no_node) * 4) + (write_combined ? 2 : 0) + (is_small(bytes) ? 1 : 0);
}

}  // namespace

pinned_pool& pinned_pool::get() {
  process::require_usable();
  static auto* const instance = new pinned_pool;
  return *instance;
}

pinned_pool::pinned_pool() {
  driver& gpu = driver::get();
  for (int device = 0; device < gpu.device_count(); ++device) {
    node_of_device_.push_back(gpu.traits(device).numa_node);
  }
}

std::byte* pinned_pool::take(std::size_t bytes, int group) {
  const std::lock_guard lock(mutex_);
  return blocks_.take(bytes, group);
}

std::byte* pinned_pool::grow(std::size_t bytes, int group, int device, bool write_combined) {
  const auto pin = [&](std::size_t region_bytes) -> std::byte* {
    auto claim = pinned_claim::take(pinned_use::pool, region_bytes);
    if (!claim) return nullptr;
    auto region = std::make_unique<pinned_region>(std::move(*claim), device, write_combined);
    const std::lock_guard lock(mutex_);
    blocks_.add_region(region->data(), region->size(), group);
    regions_[region->data()] = std::move(region);
    return blocks_.take(bytes, group);
  };
  std::byte* block = is_small(bytes) ? pin(tuning::small_region_bytes) : nullptr;
  return block != nullptr ? block : pin(round_up(bytes, page_bytes()));
}

void* pinned_pool::allocate(std::size_t bytes, const pinned_options& options) {
  const int device = driver::get().choose_device(options.device);
  if (bytes == 0) return nullptr;
  const std::size_t size = block_bytes(bytes);
  const int group = group_of(size, node_of_device_.at(device), options.write_combined);
  if (std::byte* block = take(size, group)) return block;

  release_ended();
  for (;;) {
    if (std::byte* block = take(size, group)) return block;
    try {
      if (std::byte* block = grow(size, group, device, options.write_combined)) return block;
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_pinned_memory || !make_room(size)) throw;
      continue;
    }
    if (!make_room(size)) throw over_limit_error(bytes);
  }
}

bool pinned_pool::make_room(std::size_t bytes) {
  return bytes <= caller_limit() && (trim() > 0 || wait_for_dropped(memory_kind::pinned));
}

void pinned_pool::release(void* pointer, std::size_t bytes) {
  const auto block = address_range::of(pointer, block_bytes(bytes));
  {
    const std::lock_guard lock(mutex_);
    deferred_bytes_ += block.size();
  }
  hold_for_copies(block, memory_kind::pinned, on_release([this, pointer, block] {
                    const std::lock_guard lock(mutex_);
                    deferred_bytes_ -= block.size();
                    blocks_.give(static_cast<std::byte*>(pointer));
                  }));
}

void pinned_pool::release_after_device(void* pointer, std::size_t bytes, int device) {
  const std::lock_guard lock(mutex_);
  awaiting_.push_back({pointer, bytes, device});
  deferred_bytes_ += block_bytes(bytes);
}

void pinned_pool::reclaim(bool waits) {
  std::list<awaiting_block> taken;
  {
    const std::lock_guard lock(mutex_);
    taken.swap(awaiting_);
  }
  const memory_owner put_back = on_release([&] {
    const std::lock_guard lock(mutex_);
    awaiting_.splice(awaiting_.begin(), taken);
  });
  std::map<int, std::shared_ptr<pooled_event>> now;
  for (awaiting_block& each : taken) {
    if (each.fence) continue;
    std::shared_ptr<pooled_event>& fence = now[each.device];
    if (!fence) {
      fence = std::make_shared<pooled_event>(each.device);
      driver::get().record_device(each.device, fence->get());
    }
    each.fence = fence;
  }
  // Even on an idle device, a fence takes a moment.
  const auto deadline = waits ? no_deadline : clock::now() + tuning::idle_fence_time;
  while (!taken.empty() &&
         wait_for_event(taken.front().device, taken.front().fence->get(), deadline)) {
    const awaiting_block done = std::move(taken.front());
    taken.pop_front();
    {
      const std::lock_guard lock(mutex_);
      deferred_bytes_ -= block_bytes(done.bytes);
    }
    release(done.pointer, done.bytes);
  }
}

std::size_t pinned_pool::trim() {
  reclaim(true);
  release_ended();
  std::vector<std::unique_ptr<pinned_region>> unpinned_on_return;
  std::size_t bytes = 0;
  const std::lock_guard lock(mutex_);
  for (std::byte* start : blocks_.remove_free_regions()) {
    unpinned_on_return.push_back(std::move(regions_.extract(start).mapped()));
    bytes += unpinned_on_return.back()->size();
  }
  return bytes;
}

pool_statistics pinned_pool::statistics() {
  release_ended();
  const std::lock_guard lock(mutex_);
  return {.in_use = blocks_.taken_bytes() - deferred_bytes_,
          .deferred = deferred_bytes_,
          .cached = blocks_.free_bytes(),
          .registered = claimed_bytes(pinned_use::registered),
          .staging = claimed_bytes(pinned_use::staging),
          .limit = settings::get().pinned_limit()};
}

}  // namespace hostlink::detail
