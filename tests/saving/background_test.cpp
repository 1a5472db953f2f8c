// What a background save holds, when it waits, and who hears of its failure.
#include <unistd.h>

#include <thread>

#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

/// Holds up every write until it is opened.
struct slow_disk : file_system {
  slow_disk() {
    on_write = [this](request&) { return eventually([&] { return open.load(); }) ? 0 : EIO; };
  }

  std::atomic<bool> open{false};
};

TEST(background_saves, hold_the_values_at_their_place_in_the_stream) {
  const scratch_folder folder;
  const stream s;
  for (const std::size_t budget : {std::size_t{0}, (2 * MiB) + 100, GiB}) {
    saved_model model(6, MiB, budget);
    save_async(folder.path() / "first", saved_model(6, MiB, 1).tensors, {.device_budget = budget})
        .wait();
    hold busy(s);
    const saving running =
        save_async(folder.path(), model.tensors,
                   {.stream = s, .shard_size = 2 * MiB, .device_budget = budget});
    model.change(s);
    EXPECT_FALSE(running.snapshot().done());
    EXPECT_FALSE(running.wait_for(20ms));
    busy.release();
    running.wait();
    EXPECT_TRUE(running.done());
    EXPECT_TRUE(model.is_in(folder.path())) << budget;
  }
}

TEST(background_saves, share_one_snapshot_which_trim_frees) {
  IN_NEW_PROCESS("");
  const scratch_folder folder;
  const saved_model model(2, 2 * MiB, 1);
  for (int round = 0; round < 3; ++round) {
    save_async(folder.path() / "w", model.tensors).wait();
    EXPECT_NEAR(pool_stats().registered, 4 * MiB, 128 * KiB);
  }
  EXPECT_GE(trim(), 4 * MiB);
  EXPECT_EQ(pool_stats().registered, 0U);
}

TEST(background_saves, cut_an_array_where_the_snapshot_is_pinned_apart_or_not_at_all) {
  REQUIRE_NO_SANITIZER();
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=280MiB");
  const scratch_folder folder("/dev/shm");
  const on_device row(dtype::int32, pattern(MiB + 4, 1));
  const std::int64_t rows = (3 * detail::tuning::snapshot_piece_bytes / MiB) - 100;
  const array_ref repeated(row.array.data(), dtype::int32, {rows, row.array.shape()[0]}, {{0, 4}});
  save_async(folder.path() / "w", {{"w", repeated}}).wait();
  EXPECT_GE(pool_stats().registered, detail::tuning::snapshot_piece_bytes);
  EXPECT_LT(pool_stats().registered, repeated.size_bytes());
  const array_ref saved = open(folder.path() / "w")["w"];
  bytes found(row.values.size());
  for (std::int64_t index = 0; index < rows; ++index) {
    copy(array_ref(found.data(), dtype::int32, {saved.shape()[1]}), saved.select(0, index));
    ASSERT_TRUE(same(found, row.values)) << index;
  }
}

TEST(background_saves, take_device_memory_within_their_budget_and_give_it_back) {
  REQUIRE_EMULATED();
  const scratch_folder folder;
  const saved_model model(5, MiB, 1);
  trim();
  const std::size_t before = gpu().free_bytes(0);
  slow_disk disk;
  const saving running =
      save_async(folder.path() / "w", model.tensors, {.device_budget = (3 * MiB) - 1});
  EXPECT_NEAR(before - gpu().free_bytes(0), 2 * MiB, 128 * KiB);
  disk.open = true;
  running.wait();
  save_async(folder.path() / "w", model.tensors, {.device_budget = MiB + 100}).wait();
  EXPECT_NEAR(before - gpu().free_bytes(0), MiB, 128 * KiB);
  trim();
  EXPECT_EQ(gpu().free_bytes(0), before);
  const device_buffer<std::byte> all(before - (MiB / 2));
  save_async(folder.path() / "w", model.tensors, {.device_budget = GiB}).wait();
  EXPECT_TRUE(model.is_in(folder.path() / "w"));
}

TEST(background_saves, make_the_next_save_wait) {
  const scratch_folder folder;
  const auto path = folder.path() / "w";
  for (const bool blocking : {false, true}) {
    const saved_model second(3, 1000, 2);
    slow_disk disk;
    const saving first = save_async(path, saved_model(3, 1000, 1).tensors);
    const std::jthread opener([&] {
      std::this_thread::sleep_for(100ms);
      disk.open = true;
    });
    saving later;
    blocking ? save(path, second.tensors) : void(later = save_async(path, second.tensors));
    EXPECT_TRUE(first.done());
    later.wait();
    EXPECT_TRUE(second.is_in(path));
  }
}

TEST(background_saves, have_their_failure_thrown_by_wait_or_else_by_the_next_save) {
  const scratch_folder folder;
  const saved_model model(1, 100, 1);
  const auto good = folder.path() / "w";
  const auto bad = folder.path() / "missing/w";
  const saving failed = save_async(bad, model.tensors);
  for (int asked = 0; asked < 2; ++asked) {
    EXPECT_TRUE(fails(errc::io, {"missing/w"}, [&] { failed.wait(); }));
  }
  const std::array<std::function<void()>, 3> next_saves{
      [&] { save(good, model.tensors); }, [&] { save_async(good, model.tensors).wait(); },
      [&] { save_checkpoint(folder.path(), {}); }};
  for (const auto& next : next_saves) {
    next();
    save_async(bad, model.tensors);
    EXPECT_TRUE(fails(errc::io, {"missing/w", "background save", "not begun"}, next));
  }
}

TEST(background_saves, keep_their_path_when_the_working_folder_changes) {
  IN_NEW_PROCESS("");
  const scratch_folder folder;
  const saved_model model(2, 100, 1);
  const stream s;
  std::filesystem::current_path(folder.path());
  hold busy(s);
  const saving running = save_async("here", model.tensors, {.stream = s, .shard_size = 1});
  std::filesystem::current_path("/");
  busy.release();
  running.wait();
  EXPECT_TRUE(model.is_in(folder.path() / "here"));
}

TEST(background_saves, are_finished_at_exit_where_a_failure_is_printed) {
  if (const char* path = std::getenv("HOSTLINK_TEST_SAVE_TO")) {
    static const saved_model model(3, 1000, 1);
    static const stream s;
    rig::get().spin(s, nullptr, 200ms);
    save_async(path, model.tensors, {.stream = s, .device_budget = 1500});
    std::exit(0);
  }
  const scratch_folder folder;
  const auto exiting = [&](const char* name) {
    return run_command("HOSTLINK_TEST_SAVE_TO=" + (folder.path() / name).string() + " " +
                       std::filesystem::read_symlink("/proc/self/exe").string() +
                       " --gtest_filter=background_saves.are_finished_at_exit*");
  };
  const auto saved = exiting("w");
  EXPECT_EQ(saved.err, "");
  EXPECT_EQ(saved.status, 0);
  EXPECT_TRUE(saved_model(3, 1000, 1).is_in(folder.path() / "w"));
  const auto lost = exiting("missing/w");
  EXPECT_TRUE(holds(lost.err, "missing/w failed"));
  EXPECT_EQ(lost.status, 1);
}

TEST(background_saves, are_waited_for_by_a_load_of_the_same_folder) {
  const scratch_folder folder;
  const saved_model older(2, 1000, 1);
  const saved_model newer(3, 1000, 2);
  const stream busy;
  save_checkpoint(folder.path(), {older.tensors});
  rig::get().spin(busy, nullptr, 200ms);
  save_checkpoint_async(folder.path(), {newer.tensors}, {.stream = busy});
  EXPECT_TRUE(newer.is_in(open_checkpoint(folder.path()).tensors));

  file_system disk;
  disk.on_sync = [] { return EIO; };
  save_checkpoint_async(folder.path(), {older.tensors});
  EXPECT_TRUE(fails(errc::io, {"background save", "older ones"},
                    [&] { static_cast<void>(open_checkpoint(folder.path())); }));
  EXPECT_TRUE(newer.is_in(open_checkpoint(folder.path()).tensors));
}

TEST(background_saves, go_to_the_folder_that_a_link_meant_at_the_call) {
  const scratch_folder root;
  const saved_model other(2, 1000, 1);
  const saved_model saved(3, 1000, 2);
  const std::filesystem::path latest = root.path() / "latest";
  save_checkpoint(root.path() / "second", {other.tensors});
  std::filesystem::create_directory_symlink("first", latest);
  const stream busy;
  rig::get().spin(busy, nullptr, 200ms);
  const saving running = save_checkpoint_async(latest, {saved.tensors}, {.stream = busy});
  std::filesystem::remove(latest);
  std::filesystem::create_directory_symlink("second", latest);
  running.wait();
  EXPECT_TRUE(saved.is_in(open_checkpoint(root.path() / "first").tensors));
  EXPECT_TRUE(other.is_in(open_checkpoint(root.path() / "second").tensors));
}

TEST(background_saves, take_arrays_of_several_devices) {
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:2");
  const scratch_folder folder;
  const on_device near = trained(5000, 1, 0);
  on_device far = trained(5000, 2, 1);
  const on_device late = trained(5000, 2, 1);
  const checkpoint both{{{"a", near.array}, {"b", far.array}}};
  for (const bool blocking : {false, true}) {
    far.spoil();
    const detail::bound_stream other = gpu().bind(stream_ref().on(1));
    emulator().launch(other, [] { std::this_thread::sleep_for(100ms); });
    gpu().copy(other, far.where.data(), late.where.data(), late.values.size());
    blocking ? save_checkpoint(folder.path(), both)
             : save_checkpoint_async(folder.path(), both, {.device_budget = GiB}).wait();
    const auto loaded = load_checkpoint(folder.path()).tensors;
    EXPECT_TRUE(same(read(loaded.at("a").data(), 10000), near.values));
    EXPECT_TRUE(same(read(loaded.at("b").data(), 10000), far.values));
  }
}

}  // namespace
}  // namespace hostlink::test
