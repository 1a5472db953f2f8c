// What a streamer's users see, and when it waits or refuses.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <thread>

#include "io/file_system.hpp"
#include "memory/in_flight.hpp"
#include "streamer/layers.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t layer_bytes = 128 * KiB;

streamer_options room_for(std::size_t groups) { return {.device_budget = groups * layer_bytes}; }

TEST(streamer, has_each_group_on_the_device_at_any_budget) {
  const stream s;
  for (const kept_in where : all_places) {
    layers model(6, layer_bytes, where);
    for (std::size_t room = 1; room <= 7; ++room) {
      const streamer source(model.groups, room_for(room));
      const residency& layout = source.layout();
      EXPECT_EQ(layout.buffer_bytes + layout.resident_bytes,
                std::min<std::size_t>(room, 6) * layer_bytes);
      for (int pass = 0; pass < 2; ++pass) model.use(source, {0, 1, 2, 3, 4, 5}, s);
      s.sync();
      EXPECT_TRUE(model.all_saw_their_own()) << room;
    }
  }
}

TEST(streamer, takes_no_more_device_memory_than_its_budget_and_gives_it_back) {
  REQUIRE_EMULATED();
  layers model(6, 4 * MiB, kept_in::memory);
  trim();
  const std::size_t before = emulator().allocated_bytes(memory_kind::device);
  {
    const streamer source(model.groups, {.device_budget = 16 * MiB});
    model.use(source, {0, 1, 2, 3, 4, 5}, {});
    EXPECT_EQ(emulator().allocated_bytes(memory_kind::device) - before, 16 * MiB);
  }
  EXPECT_TRUE(eventually([&] {
    trim();
    return emulator().allocated_bytes(memory_kind::device) == before;
  }));
}

TEST(streamer, sends_ahead_in_the_order_that_it_has_learnt) {
  const stream s;
  layers model(8, layer_bytes, kept_in::pageable_stash);
  const streamer source(model.groups, room_for(3));
  const auto pass = [&] { model.use(source, {7, 5, 5, 0, 1, 2, 6, 3, 4, 0}, s); };
  for (int round = 0; round < 3; ++round) pass();
  const streamer_report learnt = source.report();
  EXPECT_GT(learnt.late_fetches, 0U);
  for (int round = 0; round < 3; ++round) pass();
  EXPECT_EQ(source.report().late_fetches, learnt.late_fetches);
  // Group 0 is still in the buffer at its second turn.
  EXPECT_EQ(source.report().moved_bytes - learnt.moved_bytes, 3 * (8 * layer_bytes));
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, sends_small_groups_together_and_still_ahead_of_their_turns) {
  const stream s;
  layers model(40, layer_bytes, kept_in::pinned_stash);
  const streamer source(model.groups, room_for(17));
  std::size_t sendings = 0;
  for (std::size_t turn = 0; turn < 2 * model.size(); ++turn) {
    const std::size_t before = source.report().moved_bytes;
    model.use(source, {turn % model.size()}, s);
    sendings += source.report().moved_bytes > before ? 1 : 0;
  }
  EXPECT_LT(sendings, model.size());
  EXPECT_EQ(source.report().late_fetches, 0U);
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, follows_a_given_order_from_the_first_pass) {
  layers model(5, layer_bytes, kept_in::pinned_stash);
  const streamer source(model.groups, {.device_budget = 2 * layer_bytes, .order = {3, 1, 4, 0, 2}});
  for (int pass = 0; pass < 2; ++pass) model.use(source, {3, 1, 4, 0, 2}, {});
  EXPECT_EQ(source.report().late_fetches, 0U);
}

TEST(streamer, never_waits_on_the_host_and_reuses_no_room_before_its_users_have_run) {
  const stream s;
  for (const kept_in where : {kept_in::pageable_stash, kept_in::pinned_stash, kept_in::memory}) {
    layers model(5, layer_bytes, where);
    const streamer source(model.groups, room_for(2));
    model.use(source, {0, 1, 2, 3, 4}, s);
    hold busy(s);
    for (int pass = 0; pass < 2; ++pass) model.use(source, {0, 1, 2, 3, 4}, s);
    std::this_thread::sleep_for(30ms);
    busy.release();
    s.sync();
    EXPECT_TRUE(model.all_saw_their_own());
  }
}

TEST(streamer, reports_whether_the_link_or_compute_is_the_limit) {
  REQUIRE_EMULATED();
  const stream s;
  layers model(4, layer_bytes, kept_in::memory);
  const streamer source(model.groups, room_for(3));
  EXPECT_EQ(source.report().limit, streamer_limit::unknown);
  for (const std::size_t group : {0, 1, 2, 3, 0, 1}) {
    const group_lease lease = source.acquire(group, s);
    rig::get().spin(s, nullptr, 100ms);
  }
  s.sync();
  EXPECT_EQ(source.report().limit, streamer_limit::compute);

  const stream first;
  hold late(first);
  const streamer starved(model.groups, {.device_budget = layer_bytes, .stream = first});
  model.use(starved, {0}, s);
  std::this_thread::sleep_for(50ms);
  late.release();
  s.sync();
  EXPECT_EQ(starved.report().limit, streamer_limit::link);
  EXPECT_GT(starved.report().stalled_seconds, 0.0);
}

TEST(streamer, leaves_held_leases_alone_and_says_when_they_leave_no_room) {
  const stream s;
  layers model(5, layer_bytes, kept_in::pageable_stash);
  const streamer source(model.groups, room_for(2));
  const group_lease kept = source.acquire(2, s);
  model.use(source, {0, 1, 3, 4, 0}, s);
  group_lease other = source.acquire(1, s);
  EXPECT_TRUE(fails(errc::out_of_device_memory, {"leases", "budget"},
                    [&] { static_cast<void>(source.acquire(3, s)); }));
  other = {};
  model.use(source, {3}, s);
  model.use(kept, 2, s);
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, refuses_what_it_cannot_do_and_goes_on) {
  const stream s;
  layers model(3, layer_bytes, kept_in::memory);
  EXPECT_TRUE(fails(errc::invalid_argument, {"least", "131072 bytes"},
                    [&] { streamer(model.groups, {.device_budget = layer_bytes - 1}); }));
  EXPECT_TRUE(fails(errc::out_of_range, {"3 groups", "index 3"},
                    [&] { streamer(model.groups, {.order = {0, 3}}); }));
  const streamer source(model.groups, room_for(1));
  EXPECT_TRUE(fails(errc::out_of_range, {"3 groups", "index 9"},
                    [&] { static_cast<void>(source.acquire(9)); }));
  rig::get().begin_capture(s);
  EXPECT_TRUE(fails(errc::capturing, {"graph"}, [&] { static_cast<void>(source.acquire(0, s)); }));
  rig::get().end_capture(s);
  model.use(source, {0, 1, 2}, s);
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, says_why_a_dropped_leases_room_is_lost) {
  const stream s;
  layers model(3, layer_bytes, kept_in::memory);
  const streamer source(model.groups, room_for(1));
  group_lease lease = source.acquire(0, s);
  s.sync();
  rig::get().begin_capture(s);
  lease = {};
  rig::get().end_capture(s);
  EXPECT_TRUE(fails(errc::out_of_device_memory, {"capturing a graph", "new streamer"},
                    [&] { static_cast<void>(source.acquire(1, s)); }));
}

TEST(streamer, keeps_a_buffer_whose_last_use_it_cannot_see_until_trim) {
  const stream s;
  layers model(3, layer_bytes, kept_in::memory);
  const memory room(memory_kind::device, bytes(layer_bytes));
  std::weak_ptr<std::byte> buffer;
  streamer_options options = room_for(1);
  options.allocator = [&](std::span<const array_ref> forms, int) {
    const std::shared_ptr<std::byte> made(reinterpret_cast<std::byte*>(room.data()),
                                          [](std::byte*) {});
    buffer = made;
    return std::vector(forms.size(), made);
  };
  {
    const streamer source(model.groups, options);
    group_lease lease = source.acquire(0, s);
    s.sync();
    rig::get().begin_capture(s);
    lease = {};
    rig::get().end_capture(s);
  }
  EXPECT_FALSE(buffer.expired());
  trim();
  EXPECT_TRUE(buffer.expired());
}

TEST(streamer, takes_empty_groups_and_no_groups) {
  layers model(2, layer_bytes, kept_in::memory);
  model.groups.emplace_back();
  model.groups.push_back({array_ref(static_cast<const void*>(nullptr), dtype::int8, {0, 4})});
  for (const bool keeps : {false, true}) {
    const streamer source(model.groups, {.device_budget = layer_bytes, .keep_resident = keeps});
    const group_lease none = source.acquire(2);
    const group_lease empty = source.acquire(3);
    EXPECT_TRUE(none.arrays().empty());
    EXPECT_EQ(empty.arrays()[0].shape()[1], 4);
  }
  EXPECT_EQ(streamer(std::vector<array_group>()).layout().buffer_bytes, 0U);
}

TEST(streamer, gives_no_lease_on_a_failed_read_and_reads_again) {
  const stream s;
  layers model(4, layer_bytes, kept_in::file);
  {
    std::atomic<bool> failing{true};
    file_system disk;
    disk.on_read = [&](file_system::request&) { return failing ? EIO : 0; };
    const streamer source(model.groups, room_for(1));
    EXPECT_TRUE(fails(errc::io, {"0.safetensors", "Input/output error"},
                      [&] { static_cast<void>(source.acquire(0, s)); }));
    failing = false;
    model.use(source, {0, 1, 2, 3}, s);
  }
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, lets_no_late_read_of_a_wrong_guess_overwrite_another_group) {
  const stream s;
  layers model(4, layer_bytes, kept_in::file);
  {
    std::atomic<int> reads{0};
    file_system disk;
    disk.on_read = [&](file_system::request&) {
      if (reads++ == 0) std::this_thread::sleep_for(200ms);
      return 0;
    };
    const streamer source(model.groups, room_for(1));
    while (reads == 0) std::this_thread::yield();
    const group_lease lease = source.acquire(2, s);
    std::this_thread::sleep_for(300ms);
    model.use(lease, 2, s);
  }
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, gives_no_lease_on_a_file_that_has_changed) {
  const stream s;
  layers model(5, layer_bytes, kept_in::file);
  const streamer source(model.groups, room_for(2));
  const auto written = std::filesystem::last_write_time(model.path_of(3));
  std::fstream(model.path_of(3)).seekp(-9, std::ios::end) << "different";
  std::filesystem::last_write_time(model.path_of(3), written + 1s);
  std::filesystem::resize_file(model.path_of(4), 1000);
  for (int pass = 0; pass < 2; ++pass) {
    model.use(source, {0, 1, 2}, s);
    EXPECT_TRUE(fails(errc::bad_file, {"3.safetensors", "modified"},
                      [&] { static_cast<void>(source.acquire(3, s)); }));
    EXPECT_TRUE(fails(errc::bad_file, {"4.safetensors", "shrank"},
                      [&] { static_cast<void>(source.acquire(4, s)); }));
  }
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(streamer, keeps_its_memory_until_its_last_user_has_run) {
  const stream s;
  for (const kept_in where : {kept_in::pageable_stash, kept_in::file}) {
    layers model(4, layer_bytes, where);
    device_buffer<std::byte> room(3 * layer_bytes);
    const auto owner = std::make_shared<int>();
    streamer_options options = room_for(3);
    options.allocator = [&](std::span<const array_ref>, int) {
      return std::vector{std::shared_ptr<std::byte>(owner, room.data())};
    };
    std::optional<streamer> source(std::in_place, std::exchange(model.groups, {}), options);
    hold busy(s);
    group_lease last = source->acquire(0, s);
    source.reset();
    model.use(last, 0, s);
    last = {};
    std::this_thread::sleep_for(30ms);
    detail::release_ended();
    EXPECT_GT(owner.use_count(), 1);
    busy.release();
    s.sync();
    EXPECT_TRUE(model.all_saw_their_own());
    EXPECT_TRUE(eventually([&] {
      detail::release_ended();
      return owner.use_count() == 1;
    }));
  }
}

TEST(streamer, has_finished_with_the_callers_memory_once_it_is_dropped) {
  const stream s;
  const layers model(3, layer_bytes, kept_in::memory);
  rig::get().spin(s, nullptr, 200ms);
  static_cast<void>(streamer(model.groups, {.device_budget = 2 * layer_bytes, .stream = s}));
  EXPECT_TRUE(gpu().stream_done(gpu().bind(s)));
}

TEST(streamer, serves_several_threads) {
  for (const kept_in where : {kept_in::pageable_stash, kept_in::file}) {
    std::array<layers, 3> views{layers(7, layer_bytes, where),
                                layers(7, layer_bytes, kept_in::memory),
                                layers(7, layer_bytes, kept_in::memory)};
    const streamer source(views[0].groups, room_for(3));
    std::vector<std::future<bool>> threads;
    threads.reserve(views.size());
    for (layers& model : views) {
      threads.push_back(std::async(std::launch::async, [&] {
        const stream s;
        for (int pass = 0; pass < 4; ++pass) model.use(source, {0, 1, 2, 3, 4, 5, 6}, s);
        s.sync();
        return static_cast<bool>(model.all_saw_their_own());
      }));
    }
    for (auto& each : threads) EXPECT_TRUE(each.get());
  }
}

TEST(streamer, refuses_a_forked_child_and_lets_a_process_exit_while_it_streams) {
  IN_NEW_PROCESS("ASAN_OPTIONS=detect_leaks=0");  // The leak check cannot run in a forked child.
  static layers model(6, 2 * MiB, kept_in::file);
  static const stream s;
  static std::optional<streamer> source(std::in_place, model.groups,
                                        streamer_options{.device_budget = 6 * MiB});
  static group_lease held = source->acquire(0, s);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused =
        fails(errc::process_state, {"forked"}, [] { static_cast<void>(source->acquire(1, s)); });
    held = {};
    source.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_EQ(status, 0);
  rig::get().spin(s, nullptr, 300ms);
  for (const std::size_t group : {1, 2}) held = source->acquire(group, s);
  std::exit(0);
}

}  // namespace
}  // namespace hostlink::test
