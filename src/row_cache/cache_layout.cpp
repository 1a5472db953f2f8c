#include "row_cache/cache_layout.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

/// A slot's table has offsets of 32 bits.
bool may_have_slots(const pool_shape& pool) { return pool.keeps && pool.row_bytes < INT32_MAX; }

}  // namespace

std::vector<std::uint32_t> slots_within(std::span<const pool_shape> pools, std::size_t capacity) {
  double all = 0;
  for (const pool_shape& each : pools) {
    if (may_have_slots(each)) all += static_cast<double>(each.slot_bytes * each.rows);
  }
  const double share = static_cast<double>(capacity) / std::max(all, 1.0);
  std::vector<std::uint32_t> slots(pools.size());
  // The second round spends what rounding down has left.
  for (const double part : {std::min(share, 1.0), 1.0}) {
    for (std::size_t at = 0; at < pools.size(); ++at) {
      if (!may_have_slots(pools[at])) continue;
      const std::size_t wanted = static_cast<std::size_t>(part * pools[at].rows) - slots[at];
      const std::size_t more = std::min(wanted, capacity / pools[at].slot_bytes);
      slots[at] += static_cast<std::uint32_t>(more);
      capacity -= more * pools[at].slot_bytes;
    }
  }
  return slots;
}

cache_layout::cache_layout(std::span<const row_source> sources, std::size_t capacity) {
  for (const row_source& source : sources) {
    const row_source::version now = source.current();
    const pool_shape own{source.row_bytes(), !now.blocks.empty(), source.keeps()};
    auto alike = std::ranges::find_if(shapes, [&](const pool_shape& each) {
      return each.row_bytes == own.row_bytes && each.is_packed == own.is_packed &&
             each.keeps == own.keeps && each.rows <= INT32_MAX - source.rows();
    });
    if (alike == shapes.end()) alike = shapes.insert(alike, own);
    arrays.push_back({static_cast<std::size_t>(alike - shapes.begin()), alike->rows});
    alike->rows += source.rows();
    alike->slot_bytes = std::max(alike->slot_bytes, source.slot_bytes(now));
    block_counts_.push_back(source.block_count());
  }
  for (const std::uint32_t count : slots_within(shapes, capacity)) {
    const pool_shape& shape = shapes[pools.size()];
    pools.push_back({.slot_bytes = shape.slot_bytes, .slot_count = count, .rows = shape.rows});
  }
}

std::size_t cache_layout::slot_bytes() const {
  std::size_t total = 0;
  for (const codec::row_pool& each : pools) total += each.slot_bytes * each.slot_count;
  return total;
}

void cache_layout::place(std::byte* slots, std::byte* tables) {
  for (codec::row_pool& each : pools) {
    each.slots = each.slot_count > 0 ? slots : nullptr;
    slots += each.slot_bytes * each.slot_count;
  }
  lay_tables(tables);
}

std::size_t cache_layout::lay_tables(std::byte* start) {
  std::size_t size = 0;
  const auto take = [&]<class Item>(Item*& table, std::size_t count) {
    if (start != nullptr && count > 0) table = reinterpret_cast<Item*>(start + size);
    size += round_up(count * sizeof(Item), codec::alignment);
  };
  take(tasks, tuning::row_batch_requests);
  for (std::size_t at = 0; at < arrays.size(); ++at) {
    take(arrays[at].origin, 1);
    take(arrays[at].blocks, block_counts_[at]);
  }
  for (std::size_t at = 0; at < pools.size(); ++at) {
    codec::row_pool& pool = pools[at];
    take(pool.tally, 1);
    for (auto* table : {&pool.counts, &pool.slot_of, &pool.wanted}) {
      take(*table, shapes[at].keeps ? pool.rows : 0);
    }
    for (auto* table : {&pool.row_in, &pool.filled}) take(*table, pool.slot_count);
  }
  return size;
}

}  // namespace hostlink::detail
