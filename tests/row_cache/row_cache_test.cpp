// A row cache gives each index its row, wherever the rows are held.
#include <numeric>

#include "row_cache/tables.hpp"

namespace hostlink::test {
namespace {

constexpr tables::shape experts{8, 8192};

void fetch_twice(const tables::shape& like, rows_in where) {
  tables model;
  model.add(like, where);
  const row_cache cache(model.arrays, {.capacity = 8 * (model.row_bytes(0) + (16 * KiB))});
  const std::int64_t last = like.rows - 1;
  cache.prefetch(0, model.ends_for(0, {-1, last, like.rows, 1, 0}).indices, 2);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(model.fetches(cache, 0, {last, 1, 0, 1, last}))
        << like.columns << " of " << to_string(like.type) << ", held as " << static_cast<int>(where)
        << ", in round " << round;
  }
  const std::size_t three = 3 * model.row_bytes(0);
  if (gpu().may_launch(0)) {
    EXPECT_EQ(cache.report().hit_bytes, three);
    EXPECT_EQ(cache.report().moved_bytes, three);
  }
}

TEST(row_cache, gives_rows_of_any_size_and_type_from_anywhere_and_then_from_its_slots) {
  for (const rows_in where : all_row_places) {
    for (const tables::shape& like :
         {tables::shape{5, 12288}, tables::shape{7, 5003, dtype::float32},
          tables::shape{40, 1024, dtype::float16}, tables::shape{3000, 3},
          tables::shape{4, 20001, dtype::float8_e4m3fn}, tables::shape{3, 16385, dtype::uint8},
          tables::shape{3, 7, dtype::int64}}) {
      fetch_twice(like, where);
    }
  }
  for (const spread how : all_spreads)
    fetch_twice({6, 30000, dtype::float16, how}, rows_in::packed);
  for (const rows_in where : {rows_in::packed, rows_in::pageable}) fetch_twice({3, 1100000}, where);
}

TEST(row_cache, keeps_places_skips_and_counts_from_the_end_as_it_is_told) {
  for (const rows_in where : all_row_places) {
    tables model;
    model.add(experts, where);
    const row_cache cache(model.arrays, {.capacity = 3 * model.row_bytes(0)});
    EXPECT_TRUE(model.fetches(cache, 0, {6, 2, 6}, {.keep_places = true}));
    EXPECT_TRUE(model.fetches(cache, 0, {-1, 7, -8, 2}, {.count_from_end = true}));
    EXPECT_TRUE(model.fetches(cache, 0, {-1, 3, 8, 3}, {.skip_out_of_range = true}));
    const fetch_ends& narrow = model.ends_for<std::int32_t>(0, {4, 5, 0});
    cache.fetch(0, narrow.indices, narrow.into);
    EXPECT_TRUE(narrow.is_right());
    const fetch_ends& range = model.ends_for(0, {5, 6, 7});
    cache.fetch_range(0, 5, range.into);
    EXPECT_TRUE(range.is_right());
    cache.check();
  }
}

TEST(row_cache, keeps_its_rows_when_each_pass_uses_them_all) {
  REQUIRE_KERNELS();
  tables model;
  constexpr std::size_t layers = 4;
  constexpr std::size_t slots = 12;
  for (std::size_t layer = 0; layer < layers; ++layer) model.add(experts, rows_in::raw);
  const row_cache cache(model.arrays, {.capacity = slots * model.row_bytes(0)});
  for (std::size_t pass = 0; pass < 10; ++pass) {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      EXPECT_TRUE(model.fetches(cache, layer, {0, 1, 2, 3, 4, 5, 6, 7}));
    }
    EXPECT_EQ(cache.report().hit_bytes / model.row_bytes(0), pass * slots);
  }
  EXPECT_NEAR(cache.hit_rate_with(16 * model.row_bytes(0)), 0.5, 0.05);
}

TEST(row_cache, takes_more_requests_than_one_plan_does) {
  for (const rows_in where : {rows_in::raw, rows_in::file}) {
    tables model;
    model.add({9000, 8}, where, false);
    const row_cache cache(model.arrays);
    index_list all(9000);
    std::iota(all.begin(), all.end(), 0);
    const fetch_ends& range = model.ends_for(0, all);
    cache.fetch_range(0, 0, range.into);
    EXPECT_TRUE(range.is_right());
    std::ranges::reverse(all);
    EXPECT_TRUE(model.fetches(cache, 0, all));
    EXPECT_EQ(cache.report().wanted_bytes, 0U);
    EXPECT_EQ(cache.report().moved_bytes, 2 * model.values(0).size());
  }
}

TEST(row_cache, reports_an_index_out_of_range_once_and_reads_nothing_for_it) {
  REQUIRE_KERNELS();
  tables model;
  model.add(experts);
  model.add(experts, rows_in::file);
  const row_cache cache(model.arrays, {.capacity = MiB});
  for (const std::int64_t index : {std::int64_t{8}, std::int64_t{-1}, std::int64_t{1} << 33}) {
    const std::string named = "index " + std::to_string(index);
    EXPECT_TRUE(model.fetches(cache, 0, {1, index, 2}));
    EXPECT_TRUE(fails(errc::out_of_range, {named, "8 rows"}, [&] { cache.check(); }));
    cache.check();
    EXPECT_TRUE(fails(errc::out_of_range, {named}, [&] { model.fetches(cache, 1, {1, index}); }));
  }
  EXPECT_TRUE(model.fetches(cache, 0, {9}));
  EXPECT_TRUE(fails(errc::out_of_range, {"earlier"}, [&] { model.fetches(cache, 0, {1}); }));
  EXPECT_TRUE(model.fetches(cache, 0, {1}));
}

TEST(row_cache, has_an_overwrites_values_even_in_a_slot_that_is_too_small_for_them) {
  for (const rows_in where : all_row_places) {
    tables model;
    model.add({4, 40000}, where);
    const row_cache cache(model.arrays, {.capacity = MiB});
    for (const spread how : {spread::wide, spread::random_bits, spread::zeros, spread::trained}) {
      EXPECT_TRUE(model.fetches(cache, 0, {3, 0, 2}));
      EXPECT_TRUE(model.fetches(cache, 0, {2, 3}));
      model.overwrite(0, how);
    }
  }
}

TEST(row_cache, holds_packed_rows_in_less_than_their_size) {
  REQUIRE_KERNELS();
  tables model;
  model.add(experts);
  const row_cache cache(model.arrays, {.capacity = 6 * model.row_bytes(0)});
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(model.fetches(cache, 0, {0, 1, 2, 3, 4, 5, 6, 7}));
  }
  EXPECT_EQ(cache.report().hit_bytes, model.values(0).size());
}

TEST(row_cache, gives_the_rows_of_an_array_that_has_no_slots_beside_one_that_has) {
  for (const bool keep : {true, false}) {
    tables model;
    model.add(experts, rows_in::raw);
    model.add({4, 4 * experts.columns}, rows_in::raw, keep);
    const row_cache cache(model.arrays, {.capacity = 2 * model.row_bytes(0)});
    for (const std::size_t array : {0, 1, 0}) EXPECT_TRUE(model.fetches(cache, array, {3, 0, 3}));
  }
}

TEST(row_cache, never_waits_on_the_host_and_may_be_dropped_during_its_fetches) {
  REQUIRE_KERNELS();
  const std::array<stream, 2> streams;
  tables model;
  model.add(experts);
  const fetch_ends& first = model.ends_for(0, {1, 2});
  const fetch_ends& second = model.ends_for(0, {2, 3});
  {
    const row_cache cache(std::exchange(model.arrays, {}), {.capacity = MiB});
    hold busy(streams[0]);
    cache.fetch(0, first.indices, first.into, streams[0]);
    // Its hit on row 2 is right only after the first stream has filled that slot.
    cache.fetch(0, second.indices, second.into, streams[1]);
    std::this_thread::sleep_for(20ms);
    EXPECT_FALSE(gpu().stream_done(gpu().bind(streams[1])));
    EXPECT_EQ(cache.report().wanted_bytes, 0U);
    busy.release();
    rig::get().spin(streams[0], nullptr, 30ms);
    cache.fetch(0, first.indices, first.into, streams[0]);
  }
  trim();
  for (const stream& each : streams) each.sync();
  EXPECT_TRUE(first.is_right());
  EXPECT_TRUE(second.is_right());
}

TEST(row_cache, in_a_graph_follows_the_indices_and_the_values_of_each_launch) {
  REQUIRE_KERNELS();
  const std::array<stream, 2> streams;
  const auto& [s, forked] = streams;
  tables model;
  model.add(experts);
  const row_cache cache(model.arrays, {.capacity = 2 * model.row_bytes(0)});
  fetch_ends& ends = model.ends_for(0, {0, 0});
  fetch_ends& beside = model.ends_for(0, {0, 0});
  rig::get().begin_capture(s);
  gpu().wait_stream(gpu().bind(forked), gpu().bind(s));
  cache.fetch(0, ends.indices, ends.into, s);
  cache.fetch(0, ends.indices, beside.into, forked);
  gpu().wait_stream(gpu().bind(s), gpu().bind(forked));
  const std::function<void()> launch = rig::get().end_capture(s);
  for (std::int64_t round = 0; round < 6; ++round) {
    if (round % 2 == 1) model.overwrite(0, round == 3 ? spread::random_bits : spread::trained);
    const index_list indices{round, 7};
    ends.index_memory.write(model.ends_for(0, indices).index_memory.read());
    beside.expected = ends.expected = model.expected(0, indices);
    {
      const launch_lease held = cache.lease_for_launch(s);
      EXPECT_TRUE(fails(errc::invalid_argument, {"lease"}, [&] { cache.refresh(); }));
      rig::get().spin(s, nullptr, 2ms);
      launch();
    }
    EXPECT_TRUE(model.fetches(cache, 0, {7, 1}));
    EXPECT_TRUE(ends.is_right());
    EXPECT_TRUE(beside.is_right());
  }
  model.add(experts, rows_in::pageable);
  model.arrays[0].stored.overwrite(model.arrays[1].stored.values());
  EXPECT_TRUE(fails(errc::invalid_argument, {"overwritten", "pinned"},
                    [&] { static_cast<void>(cache.lease_for_launch(s)); }));
}

TEST(row_cache, prefetches_in_a_graph_beside_the_work_and_follows_overwrites) {
  REQUIRE_KERNELS();
  const stream s;
  tables model;
  model.add(experts);
  const row_cache cache(model.arrays, {.capacity = 2 * model.row_bytes(0)});
  fetch_ends& ends = model.ends_for(0, {3});
  const array_ref last = model.ends_for(0, {5, 6}).indices;
  rig::get().begin_capture(s);
  cache.prefetch(0, ends.indices, 1, s);
  cache.fetch(0, ends.indices, ends.into, s);
  cache.prefetch(0, last, 1, s);
  cache.join(s);
  const std::function<void()> launch = rig::get().end_capture(s);
  for (std::size_t round = 1; round < 4; ++round) {
    model.overwrite(0, round == 2 ? spread::random_bits : spread::trained);
    ends.expected = model.expected(0, {3});
    {
      const launch_lease held = cache.lease_for_launch(s);
      launch();
    }
    cache.check();
    EXPECT_EQ(cache.report().moved_bytes, 2 * round * model.row_bytes(0));
    EXPECT_TRUE(model.fetches(cache, 0, {5, 3}));
    EXPECT_EQ(cache.report().moved_bytes, 2 * round * model.row_bytes(0));
    EXPECT_TRUE(ends.is_right());
  }
}

TEST(row_cache, says_why_the_host_cannot_fetch_for_a_graph) {
  const stream s;
  for (const rows_in where : {rows_in::pageable, rows_in::file}) {
    tables model;
    model.add(experts, where);
    const row_cache cache(model.arrays);
    const fetch_ends& ends = model.ends_for(0, {1});
    rig::get().begin_capture(s);
    EXPECT_TRUE(fails(errc::capturing, {"pinned", "the host would have to read the indices"},
                      [&] { cache.fetch(0, ends.indices, ends.into, s); }));
    rig::get().end_capture(s);
  }
}

TEST(row_cache, refuses_arrays_that_do_not_fit_and_goes_on) {
  tables model;
  model.add(experts);
  const auto refuses = [](std::string_view phrase, const std::function<void()>& action) {
    return fails(errc::invalid_argument, {phrase}, action);
  };
  EXPECT_TRUE(refuses("3 equal rows", [&] { row_cache({{model.arrays[0].stored, 3}}); }));
  const row_cache cache(model.arrays);
  const fetch_ends& ends = model.ends_for(0, {1, 2});
  index_list on_host{1, 2};
  EXPECT_TRUE(refuses("indices must be on device",
                      [&] { cache.fetch(0, array_ref(on_host.data(), {2}), ends.into); }));
  EXPECT_TRUE(refuses("int32 or int64", [&] { cache.fetch(0, ends.into, ends.into); }));
  EXPECT_TRUE(
      refuses("whole rows", [&] { cache.fetch(0, ends.indices, ends.into.slice(0, 0, 9)); }));
  EXPECT_TRUE(refuses("room for 2 rows, and the fetch needs 8",
                      [&] { cache.fetch(0, ends.indices, ends.into, {}, {.keep_places = true}); }));
  const array_ref within(ends.into.data(), dtype::int64, {2});
  EXPECT_TRUE(refuses("overlaps", [&] { cache.fetch(0, within, ends.into); }));
  EXPECT_TRUE(fails(errc::out_of_range, {"1 arrays"}, [&] { cache.fetch_range(1, 0, ends.into); }));
  EXPECT_TRUE(fails(errc::out_of_range, {"row 7"}, [&] { cache.fetch_range(0, 7, ends.into); }));
  EXPECT_TRUE(model.fetches(cache, 0, {1, 2}));
}

TEST(row_cache, loses_no_row_when_the_driver_refuses_a_call) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("");
  tables model;
  model.add(experts);
  const row_cache cache(model.arrays, {.capacity = 3 * model.row_bytes(0)});
  std::vector<const fetch_ends*> all(60);
  for (std::int64_t round = 0; round < std::ssize(all); ++round) {
    all[round] = &model.ends_for(0, {round / 6 % 8, round % 3});
  }
  emulator().emulate({.refusal_rate = 0.15});
  int refusals = 0;
  for (const fetch_ends* each : all) {
    refusals += despite_refusals([&] { cache.fetch(0, each->indices, each->into); });
  }
  despite_refusals([&] { cache.check(); });
  emulator().emulate({});
  EXPECT_GT(refusals, 0);
  for (const fetch_ends* each : all) EXPECT_TRUE(each->is_right());
}

TEST(row_cache, serves_a_streamer_whole_arrays_with_no_eviction_and_fetches_into_lent_room) {
  REQUIRE_KERNELS();
  const stream s;
  tables model;
  for (int layer = 0; layer < 3; ++layer) model.add(experts, rows_in::raw);
  const std::size_t row = model.row_bytes(0);
  const row_cache cache(model.arrays, {.capacity = 4 * row});
  const streamer source({{{cache, 0}}, {{cache, 1}}, {{cache, 2}}}, {.device_budget = 16 * row});
  EXPECT_EQ(source.report().moved_bytes, 0U);
  const auto hits_in_lent_room = [&](const index_list& indices) {
    const std::size_t before = cache.report().hit_bytes;
    const fetch_ends& ends = model.ends_for(1, indices);
    const group_lease room = source.lend(ends.expected.size(), s);
    void* start = const_cast<void*>(room.arrays()[0].data());
    cache.fetch(1, ends.indices, {start, dtype::bfloat16, {ends.into.shape()[0]}}, s);
    s.sync();
    EXPECT_TRUE(same(read(start, ends.expected.size()), ends.expected));
    return (cache.report().hit_bytes - before) / row;
  };
  EXPECT_EQ(hits_in_lent_room({6, 7}), 0U);
  for (const std::size_t group : {0, 1, 2, 0, 1, 2}) {
    const group_lease whole = source.acquire(group, s);
    s.sync();
    EXPECT_TRUE(same(read(whole.arrays()[0].data(), 8 * row), model.values(group)));
  }
  EXPECT_LE(source.report().late_fetches, 2U);
  EXPECT_EQ(hits_in_lent_room({7, 6}), 2U);
  const fetch_ends& filled = model.ends_for(0, {0, 1});
  cache.fetch(0, filled.indices, filled.into);
  cache.check();
  EXPECT_EQ(cache.report().hit_bytes, 4 * row) << "Whole arrays take the slots that are free.";
  EXPECT_TRUE(fails(errc::out_of_device_memory, {"no room"},
                    [&] { static_cast<void>(source.lend((16 * row) + 1, s)); }));
}

}  // namespace
}  // namespace hostlink::test
