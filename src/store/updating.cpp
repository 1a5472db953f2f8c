#include "store/updating.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "base/parallel.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "driver/device_wait.hpp"
#include "plan/batch.hpp"
#include "store/checksums.hpp"
#include "store/holding.hpp"
#include "store/stored_state.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"
#include "store/zeros.hpp"

namespace hostlink::detail {
namespace {

void check_pairs(std::span<const stored_array> stored, std::span<const array_ref> from) {
  check_partners(stored.size(), from.size());
  std::set<const stored_state*> seen;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    check_same_form(stored[at].form(), from[at]);
    if (!seen.insert(&stored_state::of(stored[at])).second) {
      refuse(text("Stored array {} is in the list twice.", at));
    }
  }
}

std::size_t update_batch(std::span<const stored_array> stored, std::span<const array_ref> from,
                         const stash_options& options, bound_stream order) {
  const std::vector sums = checksums_of(from, order);
  // Two updates lock their arrays in the same order, which is that of this map.
  std::map<stored_state*, std::size_t> changed;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    stored_state& state = stored_state::of(stored[at]);
    if (!sums[at] || state.current().sum != sums[at]) changed[&state] = at;
  }
  if (changed.empty()) return 0;

  std::vector<array_ref> replaced;  // Freeing the old values may wait, so it follows the locks.
  const check_scope no_checks;      // A check could come back to an array, under its lock.
  std::map<std::size_t, stored_state::rewrite> rewrites;
  for (const auto& [state, at] : changed) rewrites.try_emplace(at, *state);
  std::vector<array_ref> sources;
  std::vector<held_room> rooms;
  for (auto& [at, each] : rewrites) {
    sources.push_back(from[at]);
    rooms.push_back(each.room(order));
  }
  std::vector<array_ref> values;
  try {
    values = hold_for_updates(sources, {options.memory, options.pack, order.ref()}, rooms);
  } catch (...) {
    // A room may hold a part of the new packed form, which the CPUs must not try to unpack.
    for (auto& [at, each] : rewrites) {
      replaced.push_back(each.finish(stored_values::of_entry(zeros_like(from[at])), std::nullopt));
    }
    throw;
  }
  std::size_t moved = 0;
  auto next = values.begin();
  for (auto& [at, each] : rewrites) {
    replaced.push_back(each.finish(*next++, sums[at]));
    moved += from[at].size_bytes();
  }
  return moved;
}

}  // namespace

void note_checksums(std::span<const stored_array> stored, std::span<const array_ref> twins,
                    stream_ref stream) {
  std::vector<stored_state*> states;
  std::vector<array_ref> arrays;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    stored_state& state = stored_state::of(stored[at]);
    if (state.current().sum) continue;
    states.push_back(&state);
    arrays.push_back(twins[at]);
  }
  if (states.empty()) return;
  const std::vector sums = checksums_of(arrays, stream_near(ends_of(arrays, "array"), stream));
  for (std::size_t at = 0; at < sums.size(); ++at) states[at]->note_checksum(sums[at]);
}

std::size_t update_stored(std::span<const stored_array> stored, std::span<const array_ref> from,
                          const stash_options& options, std::size_t least_split_bytes) {
  check_pairs(stored, from);
  const bound_stream order = stream_near(ends_of(from, "source"), options.stream);
  refuse_capture(order);
  std::size_t total = 0;
  for (const array_ref& each : from) total += each.size_bytes();
  if (total < least_split_bytes) return update_batch(stored, from, options, order);

  // The link would idle while the kernels sum and measure every array. The first few keep it busy.
  std::size_t first = 0;
  for (std::size_t bytes = 0; bytes < total / tuning::first_update_share; ++first) {
    bytes += from[first].size_bytes();
  }
  wait_for_stream(order);
  std::atomic<std::size_t> moved{0};
  const auto update_share = [&](std::size_t share) {
    const std::size_t begin = share == 0 ? 0 : first;
    const std::size_t count = share == 0 ? first : from.size() - first;
    const stream own({.device = order.device});
    moved += update_batch(stored.subspan(begin, count), from.subspan(begin, count), options,
                          {order.device, own.get()});
  };
  try_each_in_parallel(2, update_share, 2);
  return moved;
}

}  // namespace hostlink::detail
