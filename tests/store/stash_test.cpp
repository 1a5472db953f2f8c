// What a stash takes, and where it restores to.
#include <deque>
#include <future>
#include <optional>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

constexpr std::array both_memories{stash_memory::pageable, stash_memory::pinned};

bytes bytes_in(const array_ref& row_major) {
  return read(row_major.data(), row_major.size_bytes());
}

array_ref as_matrix(const on_device& data, std::int64_t rows, bool transposed = false) {
  const std::int64_t columns = data.array.shape()[0] / rows;
  const auto size = static_cast<std::int64_t>(size_of(data.array.type()));
  return {static_cast<void*>(data.where.data()),
          data.array.type(),
          {rows, columns},
          {transposed ? array_ref::extents{size, rows * size} : array_ref::extents{}}};
}

TEST(stash, restores_arrays_of_any_type_any_number_of_times) {
  on_device packed = trained(300'001);
  on_device raw(dtype::int64, pattern(80'008, 2));
  on_device small = trained(5, 3);
  const array_ref empty(static_cast<void*>(nullptr), dtype::float32, {3, 0});
  const std::vector arrays{packed.array, empty, raw.array, small.array.select(0, 4)};
  for (const stash_memory memory : both_memories) {
    const stash kept(arrays, {.memory = memory});
    EXPECT_EQ(kept.size(), 4U);
    EXPECT_EQ(kept.nbytes(), 600'002U + 80'008 + 2);
    EXPECT_LT(kept.held_bytes(), 500'000U);
    EXPECT_EQ(kept.memory() == memory_kind::pinned, memory == stash_memory::pinned);
    EXPECT_TRUE(std::ranges::equal(kept.form(1).shape(), empty.shape()));
    for (int round = 0; round < 2; ++round) {
      packed.spoil();
      raw.spoil();
      kept.restore(arrays);
      EXPECT_TRUE(packed.intact());
      EXPECT_TRUE(raw.intact());
    }
    const std::vector<device_array> made = kept.restore();
    ASSERT_EQ(made.size(), 4U);
    EXPECT_TRUE(same(bytes_in(made[0]), packed.values));
    EXPECT_TRUE(same(bytes_in(made[2]), raw.values));
    EXPECT_TRUE(same(bytes_in(made[3]), std::span(small.values).last(2)));
  }
  EXPECT_TRUE(stash({}).restore().empty());
}

TEST(stash, restores_the_chosen_arrays_and_no_others) {
  std::deque<on_device> all;
  std::vector<array_ref> arrays;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {  // More blocks than one launch takes.
    const dtype type = seed % 5 == 0 ? dtype::int16 : dtype::bfloat16;
    arrays.push_back(all.emplace_back(type, weights(type, 20'000, spread::trained, seed)).array);
  }
  const stash kept(arrays);
  const std::vector<std::size_t> indices{5, 299, 7, 8, 7};
  kept.restore(std::span(arrays).first(5), {.indices = indices});
  for (std::size_t at = 0; at < all.size(); ++at) {
    EXPECT_TRUE(same(all[at].where.read(), all[at < 5 ? indices[at] : at].values)) << at;
  }
  kept.restore(arrays);
  for (const on_device& each : all) EXPECT_TRUE(each.intact());
  EXPECT_TRUE(same(bytes_in(kept.restore({.indices = {{12}}}).at(0)), all[12].values));
}

TEST(stash, takes_and_restores_arrays_of_any_strides) {
  constexpr std::int64_t rows = 1100;
  const on_device data = trained(rows * 2000);
  on_device room = trained(rows * 2000, 2);
  const array_ref whole = as_matrix(data, rows);
  const array_ref repeated(static_cast<const void*>(data.where.data()), dtype::bfloat16,
                           {rows, 1000}, {{0, 2}});
  for (const array_ref& source : {whole.slice(1, 0, 1000), whole.slice(1, 1999, -1, -2), repeated,
                                  as_matrix(data, rows, true).slice(1, 0, 1000)}) {
    const bytes expected = elements_of(source);
    const stash kept({&source, 1});
    EXPECT_EQ(kept.held_bytes() < kept.nbytes() * 7 / 10, gpu().may_launch(0));
    EXPECT_TRUE(same(bytes_in(kept.restore().at(0)), expected));
    for (const bool transposed : {false, true}) {
      room.where.write(room.values);
      const array_ref between = as_matrix(room, rows, transposed).slice(1, 0, 2000, 2);
      const bytes untouched = elements_of(between);
      const array_ref into = as_matrix(room, rows, transposed).slice(1, 1999, -1, -2);
      kept.restore({&into, 1});
      EXPECT_TRUE(same(elements_of(into), expected));
      EXPECT_TRUE(same(elements_of(between), untouched));
    }
  }
}

TEST(stash, takes_from_and_restores_to_any_memory) {
  const bytes values = weights(dtype::float32, 70'000, spread::trained, 1);
  const auto floats = [](const memory& in) {
    return array_ref(static_cast<void*>(in.data()), dtype::float32, {70'000});
  };
  for (const memory_kind from : all_kinds) {
    const memory source(from, values);
    const stash kept(std::array{floats(source)});
    for (const memory_kind to : all_kinds) {
      const memory result(to, bytes(values.size()));
      kept.restore_async(std::array{floats(result)}).wait();
      EXPECT_TRUE(same(result.read(), values)) << to_string(from) << " to " << to_string(to);
    }
  }
}

TEST(stash, keeps_the_values_of_another_byte_order) {
  const on_device data(dtype::float32, weights(dtype::float32, 9000, spread::trained, 1));
  const array_ref swapped(static_cast<void*>(data.where.data()), dtype::float32, {9000},
                          {.byte_order = std::endian::big});
  EXPECT_TRUE(same(bytes_in(stash({&swapped, 1}).restore().at(0)), elements_of(swapped)));
  stash({&data.array, 1}).restore({&swapped, 1});
  EXPECT_TRUE(same(elements_of(swapped), data.values));
}

TEST(stash, passes_more_bytes_than_its_windows_hold) {
  on_device data = trained(80 * MiB);
  for (const stash_memory memory : both_memories) {
    const stash kept({&data.array, 1}, {.memory = memory});
    ASSERT_GT(kept.held_bytes(), (detail::tuning::many_windows + 1) * detail::tuning::window_bytes);
    data.spoil();
    if (emulated()) emulator().emulate({.max_delay = 3ms});
    kept.restore({&data.array, 1});
    if (emulated()) emulator().emulate({});
    EXPECT_TRUE(data.intact());
  }
}

TEST(stash, reads_and_restores_in_stream_order) {
  for (const stash_memory memory : both_memories) {
    on_device data = trained(2 * MiB);
    const stream s;
    rig::get().spin(s, nullptr, 20ms);
    rig::get().scale_add(s, data.where.data(), data.where.size(), 255, 255);
    const stash kept({&data.array, 1}, {.memory = memory, .stream = s});
    EXPECT_LT(kept.held_bytes(), kept.nbytes());
    const restore_plan plan = kept.plan_restore({&data.array, 1});
    for (int round = 0; round < 2; ++round) {
      hold busy(s);
      rig::get().scale_add(s, data.where.data(), data.where.size(), 0, 0);
      const transfer restored = plan.run_async(s);
      rig::get().scale_add(s, data.where.data(), data.where.size(), 255, 255);
      EXPECT_FALSE(restored.done());
      busy.release();
      s.sync();
      EXPECT_TRUE(data.intact());
    }
  }
}

TEST(stash, may_be_dropped_during_a_restore) {
  for (const stash_memory memory : both_memories) {
    on_device packed = trained(3 * MiB);
    on_device raw(dtype::uint8, pattern(3 * MiB, 2));
    const std::vector arrays{packed.array, raw.array};
    std::optional<stash> kept(std::in_place, arrays, stash_options{.memory = memory});
    packed.spoil();
    raw.spoil();
    const stream s;
    hold busy(s);
    const transfer restored = kept->restore_async(arrays, {.stream = s});
    kept.reset();
    const bytes in_its_place(8 * MiB, 1);
    busy.release();
    restored.wait();
    EXPECT_TRUE(packed.intact());
    EXPECT_TRUE(raw.intact());
  }
  trim();
  EXPECT_EQ(pool_stats().registered, 0U);
}

TEST(stash, serves_more_threads_and_streams_than_it_has_workspaces) {
  const on_device data = trained(MiB + 5);
  const stash kept({&data.array, 1});
  std::deque<on_device> results;
  std::vector<std::future<void>> threads;
  while (results.size() < 6) {
    const array_ref& into = results.emplace_back(dtype::bfloat16, bytes(data.values.size())).array;
    threads.push_back(std::async(std::launch::async, [&kept, &into] {
      const stream s;
      for (int round = 0; round < 3; ++round) kept.restore_async({&into, 1}, {.stream = s});
      const stash own({&into, 1}, {.stream = s});
      own.restore({&into, 1}, {.stream = s});
    }));
  }
  for (auto& each : threads) each.get();
  for (const on_device& each : results) EXPECT_TRUE(same(each.where.read(), data.values));
}

TEST(stash, spans_devices) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:2");
  on_device first = trained(100'000, 1, 0);
  on_device second = trained(100'000, 2, 1);
  const stash kept(std::array{first.array, second.array});
  kept.restore(std::array{second.array, first.array});
  EXPECT_TRUE(same(second.where.read(), first.values));
  EXPECT_TRUE(same(first.where.read(), second.values));
  const stream other({.device = 1});
  EXPECT_TRUE(fails(errc::invalid_argument, {"planned for device 0", "device 1"},
                    [&] { kept.plan_restore(std::array{first.array, second.array}).run(other); }));
}

TEST(stash, checks_every_destination_before_it_writes_one) {
  const on_device data = trained(10'000);
  const on_device good = trained(10'000, 2);
  const on_device other = trained(10'000, 3);
  const stash kept(std::array{data.array, data.array});
  const void* address = other.where.data();
  const auto refuses = [&](const array_ref& bad, std::string_view cause) {
    return fails(errc::invalid_argument, {cause},
                 [&] { kept.restore(std::array{good.array, bad}); });
  };
  EXPECT_TRUE(refuses(other.array.slice(0, 0, 9999), "shape"));
  EXPECT_TRUE(
      refuses({static_cast<void*>(other.where.data()), dtype::float16, {10'000}}, "float16"));
  EXPECT_TRUE(refuses({address, dtype::bfloat16, {10'000}}, "read-only"));
  EXPECT_TRUE(refuses(good.array, "overlap"));
  EXPECT_TRUE(fails(errc::invalid_argument, {"1 dest", "2 sources"},
                    [&] { kept.restore({&good.array, 1}); }));
  EXPECT_TRUE(fails(errc::out_of_range, {"has 2 arrays", "index 2"},
                    [&] { kept.restore({&good.array, 1}, {.indices = {{2}}}); }));
  EXPECT_TRUE(good.intact());
  EXPECT_TRUE(other.intact());
}

TEST(stash, refuses_a_capturing_stream_and_leaves_the_capture_alone) {
  const on_device data = trained(10'000);
  const stash kept({&data.array, 1});
  const stream s;
  rig::get().begin_capture(s);
  EXPECT_TRUE(fails(errc::capturing, {"graph"},
                    [&] { kept.restore_async({&data.array, 1}, {.stream = s}); }));
  EXPECT_TRUE(
      fails(errc::capturing, {"graph"}, [&] { const stash no({&data.array, 1}, {.stream = s}); }));
  rig::get().scale_add(s, data.where.data(), data.where.size(), 1, 1);
  rig::get().end_capture(s)();
  s.sync();
  EXPECT_TRUE(same(data.where.read(), scaled(data.values, 1, 1)));
}

}  // namespace
}  // namespace hostlink::test
