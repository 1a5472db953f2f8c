// A run's numbered checkpoints: which stay, and what a kill or damage leaves.
#include <fstream>
#include <mutex>

#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

using step_list = std::vector<std::uint64_t>;

class run_of_steps : public testing::Test {
 protected:
  void save_step(std::uint64_t step, retention kept = retention::until_replaced) {
    values_.assign(1000, static_cast<float>(step));
    const checkpoint state{{{"w", {values_.data(), {1000}}}}, std::to_string(step)};
    step % 2 == 0 ? run.save(step, state, {}, kept) : run.save_async(step, state, {}, kept).wait();
  }

  /// The step that a load gives, whose values are checked.
  std::uint64_t loaded(std::optional<std::uint64_t> step = std::nullopt) {
    values_.assign(1000, -1);
    const std::uint64_t found = std::stoull(run.load_into({{"w", {values_.data(), {1000}}}}, step));
    EXPECT_EQ(values_, std::vector(1000, static_cast<float>(found)));
    return found;
  }

  [[nodiscard]] std::filesystem::path shard_of(std::uint64_t step) const {
    for (const auto& each : std::filesystem::directory_iterator(run.folder_of(step))) {
      if (each.path().extension() == ".safetensors") return each.path();
    }
    return {};
  }

  scratch_folder folder;
  checkpoint_manager run{folder.path() / "runs/first", 2};

 private:
  std::vector<float> values_;
};

TEST_F(run_of_steps, keeps_the_last_steps_and_those_for_good) {
  EXPECT_EQ(run.steps(), step_list());
  EXPECT_TRUE(fails(errc::io, {"no step yet"}, [&] { loaded(); }));
  save_step(1, retention::for_good);
  for (const std::uint64_t step : {2, 9, 10}) save_step(step);
  run.keep_for_good(9);
  save_step(9);
  for (const std::uint64_t step : {11, 12, 123456789}) save_step(step);
  EXPECT_EQ(run.steps(), step_list({1, 9, 12, 123456789}));
  EXPECT_FALSE(std::filesystem::exists(run.folder_of(2)));
  EXPECT_EQ(loaded(), 123456789U);
  EXPECT_EQ(run.load(1).state, "1");
  EXPECT_TRUE(fails(errc::io, {"no step 2"}, [&] { loaded(2); }));
  EXPECT_TRUE(fails(errc::io, {"no step 2"}, [&] { run.keep_for_good(2); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"keep is 0"}, [&] { checkpoint_manager("run", 0); }));
}

TEST_F(run_of_steps, never_removes_a_later_step_or_the_one_just_saved) {
  for (const std::uint64_t step : {10, 20, 30, 25, 26}) save_step(step);
  EXPECT_EQ(run.steps(), step_list({25, 26, 30}));
}

TEST_F(run_of_steps, removes_nothing_that_it_did_not_write) {
  save_checkpoint(run.folder_of(1), {});
  std::filesystem::create_directories(run.folder_of(2));
  std::filesystem::create_directories(run.folder_of(2).parent_path() / "step-3");
  save_step(4);
  std::ofstream(run.folder_of(4) / "notes.txt") << "mine";
  save_step(1);
  for (const std::uint64_t step : {5, 6, 7}) save_step(step);
  EXPECT_EQ(run.steps(), step_list({1, 6, 7}));
  EXPECT_TRUE(std::filesystem::exists(run.folder_of(2)));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(run.folder_of(4)), {}), 1);
  EXPECT_TRUE(std::filesystem::exists(run.folder_of(4) / "notes.txt"));
}

TEST_F(run_of_steps, names_the_latest_whole_step_when_a_later_one_is_damaged) {
  for (const std::uint64_t step : {1, 2, 3, 4}) save_step(step, retention::for_good);
  std::fstream(shard_of(4), std::ios::in | std::ios::out).seekp(-9, std::ios::end).put('x');
  EXPECT_TRUE(fails(errc::bad_file, {"Step 4 is damaged", "whole is 3"}, [&] { loaded(); }));
  std::filesystem::remove(shard_of(3));
  EXPECT_TRUE(fails(errc::bad_file, {"Step 4 is damaged", "whole is 2"}, [&] { loaded(); }));
  std::filesystem::remove(run.folder_of(2) / "checkpoint.json");
  EXPECT_TRUE(fails(errc::bad_file, {"Step 2 is damaged", "whole is 1"}, [&] { loaded(2); }));
  EXPECT_EQ(loaded(1), 1U);
  std::ofstream(run.folder_of(1) / "checkpoint.json") << "{";
  EXPECT_TRUE(fails(errc::bad_file, {"no step that is whole"}, [&] { loaded(); }));
}

// A kill leaves the folder as it is before some call, so a copy made then stands for one.
TEST_F(run_of_steps, a_kill_at_any_call_leaves_whole_steps_and_later_saves_clear_the_rest) {
  const scratch_folder copies("/dev/shm");
  const std::filesystem::path own = copies.path() / "run";
  run = checkpoint_manager(own, 1);
  save_step(2);
  std::vector<std::filesystem::path> killed;
  {
    std::mutex copying;
    file_system disk;
    disk.on_any = [&](const char*) {
      thread_local bool is_copying = false;
      if (std::exchange(is_copying, true)) return 0;
      const std::lock_guard lock(copying);
      const auto& copy = killed.emplace_back(copies.path() / std::to_string(killed.size()));
      for (std::error_code removed_meanwhile(ENOENT, std::generic_category()); removed_meanwhile;) {
        std::filesystem::remove_all(copy);
        std::filesystem::copy(own, copy, std::filesystem::copy_options::recursive,
                              removed_meanwhile);
      }
      is_copying = false;
      return 0;
    };
    save_step(4);
  }
  ASSERT_GT(killed.size(), 60U);
  for (const std::filesystem::path& copy : killed) {
    run = checkpoint_manager(copy, 1);
    ASSERT_FALSE(run.steps().empty()) << copy;
    for (const std::uint64_t step : run.steps()) EXPECT_EQ(loaded(step), step) << copy;
    save_step(6);
    const auto is_file = [](const auto& each) { return each.is_regular_file(); };
    EXPECT_EQ(std::ranges::count_if(std::filesystem::recursive_directory_iterator(copy), is_file),
              4)
        << copy;
  }
}

TEST_F(run_of_steps, a_full_disk_removes_no_step) {
  run = checkpoint_manager(folder.path(), 1);
  save_step(1);
  {
    file_system disk;
    disk.on_any = [](std::string_view call) { return call == "fallocate" ? ENOSPC : 0; };
    for (const std::uint64_t step : {2, 3}) {
      EXPECT_TRUE(fails(errc::io, {"No space left"}, [&] { save_step(step); }));
    }
  }
  EXPECT_EQ(loaded(), 1U);
}

}  // namespace
}  // namespace hostlink::test
