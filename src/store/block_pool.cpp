#include "store/block_pool.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/process.hpp"
#include "base/tuning.hpp"
#include "memory/host_pages.hpp"

namespace hostlink::detail {
namespace {

struct pool_list {
  std::mutex mutex;
  std::vector<std::weak_ptr<block_pool>> pools;
};

pool_list& all_pools() {
  static auto* const instance = new pool_list;
  return *instance;
}

}  // namespace

std::shared_ptr<block_pool> block_pool::make(int device, stash_memory memory) {
  std::shared_ptr<block_pool> made(new block_pool(device, memory));
  const std::lock_guard lock(all_pools().mutex);
  std::erase_if(all_pools().pools, [](const auto& each) { return each.expired(); });
  all_pools().pools.push_back(made);
  return made;
}

std::size_t block_pool::trim_all() {
  std::unique_lock lock(all_pools().mutex);
  const std::vector<std::weak_ptr<block_pool>> pools = all_pools().pools;
  lock.unlock();
  std::size_t freed = 0;
  for (const std::weak_ptr<block_pool>& each : pools) {
    if (const std::shared_ptr<block_pool> pool = each.lock()) freed += pool->trim();
  }
  return freed;
}

std::size_t block_pool::trim() {
  block_map freed;
  const std::lock_guard lock(mutex_);
  freed.swap(spare_);
  most_used_bytes_ = used_bytes_;
  return std::exchange(spare_bytes_, 0);
}

std::unique_ptr<held_memory> block_pool::reuse(std::size_t bytes) {
  block_map freed;  // Freeing may wait, so it comes after the lock's end.
  const std::lock_guard lock(mutex_);
  const auto fitting = spare_.lower_bound(bytes);
  if (fitting != spare_.end() && fitting->first <= bytes * tuning::reused_block_factor) {
    spare_bytes_ -= fitting->first;
    return std::move(spare_.extract(fitting).mapped());
  }
  const std::size_t needed = std::max(most_used_bytes_, used_bytes_ + bytes);
  const std::size_t most = needed + (needed / tuning::spare_block_share);
  while (used_bytes_ + bytes + spare_bytes_ > most) {
    spare_bytes_ -= spare_.begin()->first;
    freed.insert(spare_.extract(spare_.begin()));
  }
  return nullptr;
}

std::shared_ptr<const held_memory> block_pool::take(std::size_t bytes) {
  bytes = round_up(bytes, page_bytes());
  std::unique_ptr<held_memory> block = reuse(bytes);
  if (!block) {
    block = std::make_unique<held_memory>(bytes, device_, memory_ == stash_memory::pinned);
    if (memory_ == stash_memory::pinned) block->pin();
    if (memory_ != stash_memory::pageable) block->pin_if_allowed();
  }
  {
    const std::lock_guard lock(mutex_);
    used_bytes_ += block->size();
    most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  }
  const auto come_back = [home = weak_from_this()](held_memory* given) {
    process::clean_up([&] {
      std::unique_ptr<held_memory> own(given);
      if (const std::shared_ptr<block_pool> pool = home.lock()) pool->give_back(std::move(own));
    });
  };
  return std::shared_ptr<held_memory>(block.release(), come_back);
}

void block_pool::give_back(std::unique_ptr<held_memory> block) {
  const std::size_t bytes = block->size();
  const std::lock_guard lock(mutex_);
  used_bytes_ -= bytes;
  spare_.emplace(bytes, std::move(block));
  spare_bytes_ += bytes;
}

}  // namespace hostlink::detail
