#include "soak/jobs.hpp"

#include <algorithm>
#include <deque>
#include <exception>

#include "io/file_system.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

on_device any_weights(source_of_chance& random, unsigned most_bits, int device) {
  const spread how = all_spreads.at(random() % all_spreads.size());
  const std::size_t count = any_size(random, most_bits);
  return {dtype::bfloat16, weights(dtype::bfloat16, count, how, random()), device};
}

stash_memory any_stash_memory(source_of_chance& random) {
  return random() % 2 == 0 ? stash_memory::pageable : stash_memory::pinned;
}

array_ref shaped_like(const array_ref& form, void* data) {
  return {data, form.type(), {form.shape().begin(), form.shape().end()}};
}

}  // namespace

void stashed(source_of_chance& random) {
  on_device data = any_weights(random, 19, any_device(random));
  {
    const own_stream s(random, any_device(random));
    const stash kept({&data.array, 1}, {.memory = any_stash_memory(random), .stream = s});
    data.spoil();
    kept.restore_async({&data.array, 1}, {.stream = s});
  }
  EXPECT_TRUE(data.intact());
}

void streamed(source_of_chance& random) {
  const int device = any_device(random);
  const scratch_folder folder;
  std::deque<on_device> layers;
  std::deque<memory> results;
  std::vector<std::size_t> turns(1 + (random() % 16));
  {
    const own_stream a(random, device);
    const own_stream b(random, device);
    std::vector<array_group> groups;
    std::size_t largest = 0;
    for (std::size_t left = 2 + (random() % 5); left > 0; --left) {
      const std::size_t count = any_size(random, 17);
      on_device& layer = layers.emplace_back(
          dtype::bfloat16, weights(dtype::bfloat16, count, spread::trained, random()), device);
      largest = std::max(largest, layer.values.size() + streamed_alignment);
      const array_ref on_host = shaped_like(layer.array, layer.values.data());
      if (const auto source = random() % 3; source == 0) {
        const stash kept({&layer.array, 1}, {.memory = any_stash_memory(random), .stream = a});
        groups.push_back({{kept, 0}});
      } else if (source == 1) {
        groups.push_back({on_host});
      } else {
        const auto path = folder.path() / std::to_string(left);
        save(path, {{"w", on_host}}, {.stream = a});
        groups.push_back({open(path)["w"]});
      }
    }
    const streamer passing(groups, {.device_budget = largest * (1 + (random() % 4)), .stream = a});
    std::size_t group = 0;
    for (std::size_t& turn : turns) {
      turn = group = (random() % 4 == 0 ? random() : group + 1) % groups.size();
      const on_device& layer = layers[group];
      const memory& result = results.emplace_back(any_memory(random), bytes(layer.values.size()));
      const stream_ref user = random() % 4 == 0 ? b : a;
      const group_lease lease = passing.acquire(group, user);
      copy_async(shaped_like(layer.array, result.data()), lease.arrays().front(), user);
    }
  }
  for (std::size_t at = 0; at < turns.size(); ++at) {
    EXPECT_TRUE(same(results[at].read(), layers[turns[at]].values));
  }
}

void routed(source_of_chance& random) {
  const int device = any_device(random);
  const auto rows = static_cast<std::int64_t>(2 + (random() % 14));
  const auto width = static_cast<std::int64_t>(random() % 2 == 0 ? 4096 : any_size(random, 13));
  const std::size_t row_bytes = 2 * width;
  on_device table = trained(rows * width, random(), device);
  const array_ref whole(table.where.data(), dtype::bfloat16, {rows, width});
  std::deque<memory> indices;
  std::deque<memory> results;
  std::vector<bytes> expected;
  {
    const own_stream a(random, device);
    const own_stream b(random, device);
    const stored_array stored =
        store({&whole, 1}, {.memory = any_stash_memory(random), .stream = a}).front();
    const row_cache cache({{stored}}, {.capacity = row_bytes * (random() % rows), .stream = a});
    for (std::size_t left = 1 + (random() % 12); left > 0; --left) {
      const stream_ref user = random() % 4 == 0 ? b : a;
      if (random() % 6 == 0) {
        table.values = weights(dtype::bfloat16, rows * width, spread::trained, random());
        table.where.write(table.values);
        stored.overwrite(whole, user);
      }
      const auto count = static_cast<std::int64_t>(1 + (random() % 4));
      bytes chosen(count * sizeof(std::int32_t));
      bytes& wanted = expected.emplace_back();
      for (std::int64_t at = 0; at < count; ++at) {
        const std::size_t row = chosen[at * sizeof(std::int32_t)] = random() % rows;
        const std::span values = std::span(table.values).subspan(row * row_bytes, row_bytes);
        wanted.insert(wanted.end(), values.begin(), values.end());
      }
      const memory& from = indices.emplace_back(memory_kind::device, chosen, device);
      const memory& into = results.emplace_back(memory_kind::device, bytes(wanted.size()), device);
      cache.fetch(0, {from.data(), dtype::int32, {count}},
                  {into.data(), dtype::bfloat16, {count, width}}, user);
    }
  }
  for (std::size_t at = 0; at < expected.size(); ++at) {
    EXPECT_TRUE(same(results[at].read(), expected[at]));
  }
}

void spilled(source_of_chance& random) {
  const int device = any_device(random);
  std::vector<bytes> expected(1 + (random() % 5));
  std::vector<stored_array> state;
  const own_stream s(random, device);
  const spiller spills(
      {.window_bytes = any_size(random, 19), .memory = any_stash_memory(random), .device = device});
  for (bytes& values : expected) {
    values = pattern(any_size(random, 17), random());
    const array_ref on_host(values.data(), {static_cast<std::int64_t>(values.size())});
    const device_array first = to_device(on_host, {.stream = s});
    state.push_back(spills.spill(first, s, first.memory()));
  }
  for (std::size_t turn = 0, turns = random() % 12; turn < turns; ++turn) {
    const std::size_t at = (random() % 4 == 0 ? random() : turn) % state.size();
    const std::span rest = std::span(state).subspan(at);
    const device_array piece = spills.fetch(rest.first(1), rest.subspan(1), s).front();
    if (random() % 4 == 0) spills.forget(rest.back());
    rig::get().scale_add(s, piece.data(), expected[at].size(), 3, 1);
    expected[at] = scaled(expected[at], 3, 1);
    try {
      spills.overwrite(state[at], piece, s, piece.memory());
    } catch (const error&) {
      s.sync();  // The kernel still writes the piece.
      throw;
    }
  }
  for (std::size_t at = 0; at < state.size(); ++at) {
    EXPECT_TRUE(same(elements_of(state[at].values()), expected[at]));
  }
}

void saved_in_background(source_of_chance& random) {
  const scratch_folder folder;
  const int device = any_device(random);
  const bytes values = pattern(any_size(random), random());
  const memory changing(memory_kind::device, values, device);
  const memory fixed(any_memory(random), values);
  const named_arrays tensors{{"changing", as_array(changing)}, {"fixed", as_array(fixed)}};
  const own_stream s(random, device);
  const checkpoint_options options{.shard_size = values.size() * (1 + (random() % 2)),
                                   .device_budget = random() % 2 == 0 ? 8 * MiB : 0,
                                   .stream = s};
  save_checkpoint(folder.path(), {tensors, "0"}, options);
  rig::get().scale_add(s, changing.data(), changing.size(), 3, 1);
  const saving running = save_checkpoint_async(folder.path(), {tensors, "1"}, options);
  rig::get().scale_add(s, changing.data(), changing.size(), 3, 1);
  std::exception_ptr failure;
  try {
    running.wait();
  } catch (const error&) {
    failure = std::current_exception();
  }
  const loaded_checkpoint found = load_checkpoint(folder.path(), {.stream = s});
  EXPECT_EQ(found.state, failure ? "0" : "1");
  EXPECT_TRUE(same(read(found.tensors.at("fixed").data(), values.size()), values));
  EXPECT_TRUE(same(read(found.tensors.at("changing").data(), values.size()),
                   failure ? values : scaled(values, 3, 1)));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hostlink::test
