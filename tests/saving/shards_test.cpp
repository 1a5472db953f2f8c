// Blocking saves of folders: shards, and checkpoints.
#include <fcntl.h>

#include <future>
#include <mutex>
#include <thread>

#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

const std::string index_name = "model.safetensors.index.json";

TEST(shards, have_the_usual_names_and_at_most_their_size) {
  const scratch_folder folder;
  const saved_model model(5, 1000, 1);
  std::vector<std::size_t> reports;
  save(folder.path() / "new/er", model.tensors,
       {.metadata = {{"note", "kept"}},
        .progress = [&](std::size_t done, std::size_t total) { reports.push_back(total - done); },
        .shard_size = 2999});
  EXPECT_EQ(names_under(folder.path() / "new/er"),
            (file_names{"model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors",
                        "model-00003-of-00003.safetensors", index_name}));
  EXPECT_TRUE(model.is_in(folder.path() / "new/er"));
  EXPECT_EQ(open(folder.path() / "new/er").metadata(),
            (file_metadata{{"format", "pt"}, {"note", "kept"}}));
  EXPECT_EQ(std::ranges::count(reports, 0), 1);
  EXPECT_EQ(reports.back(), 0U);
}

TEST(shards, replace_the_weights_and_nothing_else) {
  scratch_folder folder;
  const file_names others{"config.json", "adapter.safetensors", "model-00001-of-00002.safetensors"};
  for (const std::string& name : others) folder.write(name, name);
  save(folder.path() / "model.safetensors", saved_model(2, 100, 1).tensors);
  std::filesystem::permissions(folder.path() / "model.safetensors",
                               std::filesystem::perms::owner_all);
  for (const std::size_t count : {2, 3, 3}) {
    const saved_model model(count, 100, count + names_under(folder.path()).size());
    save(folder.path(), model.tensors, {.shard_size = 1});
    EXPECT_TRUE(model.is_in(folder.path()));
    EXPECT_EQ(names_under(folder.path()).size(), others.size() + count + 1);
    for (const std::string& name : names_under(folder.path())) {
      if (others.contains(name)) {
        EXPECT_EQ(std::filesystem::file_size(folder.path() / name), name.size());
      } else {
        EXPECT_EQ(status(folder.path() / name).permissions(), std::filesystem::perms::owner_all);
      }
    }
  }
}

TEST(shards, remove_nothing_that_a_strange_index_or_journal_points_to) {
  scratch_folder folder;
  const std::string outside = folder.write("outside.safetensors", "mine");
  const std::string config = folder.write("in/config.json", "mine");
  std::filesystem::create_directory_symlink(folder.path(), folder.path() / "in/link");
  folder.write("in/" + index_name,
               R"({"weight_map": {"a": "config.json", "b": "link/outside.safetensors"}})");
  folder.write("in/.hostlink-journal",
               R"({"commit": "none", "created": ["../outside.safetensors"], "retired": []})");
  save(folder.path() / "in", saved_model(1, 10, 1).tensors, {.shard_size = 1});
  EXPECT_TRUE(std::filesystem::exists(outside));
  EXPECT_TRUE(std::filesystem::exists(config));
}

TEST(shards, hold_what_one_file_would_of_any_strides_across_windows) {
  // The build folder is on a disk, where the temporary one may not be.
  const scratch_folder folder(std::filesystem::current_path());
  const bytes values = pattern(18 * MiB, 3);
  const memory on_gpu(memory_kind::device, values);
  for (const void* base :
       {static_cast<const void*>(on_gpu.data()), static_cast<const void*>(values.data())}) {
    const array_ref block(base, dtype::int32, {3, 3, 512, 1024});
    const named_arrays tensors{
        {"a", array_ref(base, dtype::int64, {})},
        {"cut", block.slice(2, 1, 500).slice(3, 3, 1000).slice(0, 2, -1, -1)},
        {"empty", block.slice(0, 0, 0)},
        {"swapped", array_ref(base, dtype::int16, {999}, {.byte_order = std::endian::big})}};
    save(folder.path() / "one", tensors, {.metadata = {{"format", "pt"}}});
    const bytes expected = contents_of(folder.path() / "one");
    save(folder.path() / "all", tensors, {.shard_size = GiB});
    EXPECT_TRUE(
        same(contents_of(folder.path() / "all/model-00001-of-00001.safetensors"), expected));
    std::filesystem::remove_all(folder.path() / "all");
    save_async(folder.path() / "one", tensors, {.metadata = {{"format", "pt"}}}).wait();
    EXPECT_TRUE(same(contents_of(folder.path() / "one"), expected));
  }
}

TEST(shards, are_written_through_the_cache_where_a_direct_write_is_refused) {
  const scratch_folder folder(std::filesystem::current_path());
  const saved_model model(3, (3 * MiB) + 1, 1);
  std::atomic<int> refusals{0};
  {
    file_system disk;
    disk.on_write = [&](file_system::request& call) {
      call.bytes = std::min(call.bytes, MiB);
      return call.direct && ++refusals > 0 ? EINVAL : 0;
    };
    save(folder.path(), model.tensors, {.shard_size = GiB});
  }
  EXPECT_TRUE(model.is_in(folder.path()));
  if (refusals == 0) GTEST_SKIP() << "needs a local disk";
  EXPECT_EQ(refusals, 1);
}

TEST(shards, follow_earlier_work_in_the_stream_and_need_no_pinned_memory) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=0");
  const scratch_folder folder;
  const stream s;
  const on_device first = trained(5000, 1);
  const on_device second = trained(5000, 2);
  rig::get().spin(s, nullptr, 100ms);
  gpu().copy(gpu().bind(s), first.where.data(), second.where.data(), second.values.size());
  save(folder.path(), {{"w", first.array}}, {.stream = s, .shard_size = 1});
  EXPECT_TRUE(same(read(load(folder.path()).at("w").data(), 10000), second.values));
}

TEST(shards, of_two_saves_to_one_folder_never_mix) {
  const scratch_folder folder;
  const std::array<saved_model, 2> models{{{4, 1000, 1}, {4, 1000, 2}}};
  const auto save_one = [&](std::size_t which) {
    save_checkpoint(folder.path(), {models.at(which).tensors, std::to_string(which)},
                    {.shard_size = 1});
  };
  save_one(0);
  const auto keep_saving = [&](std::size_t which) {
    for (int round = 0; round < 10; ++round) save_one(which);
  };
  std::array savers{std::async(std::launch::async, keep_saving, 0),
                    std::async(std::launch::async, keep_saving, 1)};
  for (auto& each : savers) {
    do {  // NOLINT(cppcoreguidelines-avoid-do-while)
      const checkpoint found = open_checkpoint(folder.path());
      EXPECT_TRUE(models.at(std::stoul(found.state)).is_in(found.tensors));
    } while (each.wait_for(0s) != std::future_status::ready);
    each.get();
  }
  EXPECT_EQ(names_under(folder.path()).size(), 6U);
}

TEST(shards, refuse_bad_arguments_before_any_writing) {
  const scratch_folder folder;
  const auto path = folder.path() / "new";
  const saved_model model(1, 8, 1);
  const auto refuses = [](std::string_view phrase, const std::function<void()>& action) {
    return fails(errc::invalid_argument, {phrase}, action);
  };
  EXPECT_TRUE(refuses("shard_size", [&] { save(path, model.tensors, {.shard_size = 0}); }));
  EXPECT_TRUE(refuses("no tensors", [&] { save(path, {}, {.shard_size = 1}); }));
  EXPECT_TRUE(
      refuses("no shards", [&] { save_array(path, model.tensors.at("t0"), {.shard_size = 1}); }));
  EXPECT_TRUE(refuses("not valid JSON", [&] { save_checkpoint(path, {{}, "{"}); }));
  EXPECT_TRUE(refuses("no progress", [&] {
    save_async(path, model.tensors, {.progress = [](std::size_t, std::size_t) {}});
  }));
  EXPECT_EQ(names_under(folder.path()), file_names());
  const auto again = [&](std::size_t, std::size_t) { save_checkpoint(path, {}); };
  EXPECT_TRUE(refuses("middle of another save",
                      [&] { save(path, model.tensors, {.progress = again, .shard_size = 1}); }));
}

TEST(checkpoints, load_into_new_or_existing_arrays) {
  const scratch_folder folder;
  const saved_model model(3, 100, 1);
  save_checkpoint(folder.path(), {model.tensors, R"({"step": 7})"});
  const loaded_checkpoint loaded = load_checkpoint(folder.path());
  EXPECT_EQ(loaded.state, R"({"step": 7})");
  EXPECT_TRUE(model.is_in(named_arrays(loaded.tensors.begin(), loaded.tensors.end())));
  const saved_model other(3, 100, 2);
  EXPECT_EQ(load_checkpoint(other.tensors, folder.path()), loaded.state);
  EXPECT_TRUE(model.is_in(other.tensors));
  save_checkpoint(folder.path(), {});
  EXPECT_EQ(load_checkpoint(folder.path()).state, "null");
  EXPECT_EQ(names_under(folder.path()).size(), 2U);
}

}  // namespace
}  // namespace hostlink::test
