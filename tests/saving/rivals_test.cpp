// Two processes save to one folder while it is loaded, on file systems with and without locks.
#include <unistd.h>

#include <future>
#include <mutex>
#include <random>

#include "base/text.hpp"
#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

/// The state of each checkpoint is the seed of its tensors.
void save_numbered(const std::filesystem::path& folder, int number) {
  const saved_model model(2, 100, number);
  save_checkpoint(folder, {model.tensors, std::to_string(number)}, {.shard_size = 1});
}

int number_in(const std::filesystem::path& folder) {
  const checkpoint found = open_checkpoint(folder);
  const int number = std::stoi(found.state);
  EXPECT_TRUE(saved_model(2, 100, number).is_in(found.tensors));
  return number;
}

/// How a save ends: by itself, or by a kill or a failure at one of its calls.
struct fate {
  int call = -1;
  bool is_kill = false;
};

constexpr int older_number = 1;
constexpr int own_number = 2;
constexpr int rival_number = 3;

/// Saves from another process, and returns whether that succeeded.
bool run_rival(const std::filesystem::path& folder, fate end = {}) {
  const std::string command = detail::text(
      "HOSTLINK_DEVICE=emulated HOSTLINK_TEST_RIVAL='{} {:d} {}' {} --gtest_filter=rival.saves",
      end.call, end.is_kill, folder.native(),
      std::filesystem::read_symlink("/proc/self/exe").native());
  return run_command(command).status == 0;
}

class rivals : public testing::TestWithParam<bool> {
 protected:
  scratch_folder root_{"/dev/shm"};
};

TEST(rival, saves) {
  const char* orders = std::getenv("HOSTLINK_TEST_RIVAL");
  if (orders == nullptr) GTEST_SKIP() << "is a part of another test";
  fate end;
  std::string folder;
  std::istringstream(orders) >> end.call >> end.is_kill >> folder;
  std::atomic<int> calls{0};
  file_system disk;
  disk.on_any = [&](const char*) {
    if (calls++ != end.call) return 0;
    if (end.is_kill) _exit(9);
    return EIO;
  };
  EXPECT_NO_THROW(save_numbered(folder, rival_number));
}

// A rival begins at each of this save's calls in turn. Without locks it then runs to its end, as
// one on another machine may.
TEST_P(rivals, leave_one_whole_checkpoint_whatever_becomes_of_either) {
  const bool has_locks = GetParam();
  std::mt19937 random(1);
  int stopped = 0;
  for (int turn = 0;; ++turn) {
    const std::filesystem::path folder = root_.path() / std::to_string(turn);
    save_numbered(folder, older_number);
    const int begins_at = turn / 2;
    const auto some_call = [&] { return static_cast<int>(random() % 90); };
    const fate rivals_end = turn % 2 == 0 ? fate{} : fate{some_call(), random() % 2 == 0};
    const int fails_at = turn % 4 == 3 ? some_call() : -1;
    std::future<bool> rival_saved;
    int calls = 0;
    bool saved = true;
    try {
      std::mutex in_turn;
      file_system disk;
      disk.on_any = [&](std::string_view call) {
        thread_local bool is_looking = false;
        if (is_looking) return 0;
        const std::lock_guard lock(in_turn);
        is_looking = true;
        if (calls == begins_at) {
          rival_saved = std::async(std::launch::async, [&] {
            is_looking = true;
            return run_rival(folder, rivals_end);
          });
          if (!has_locks) rival_saved.wait();
        }
        // A loader finds the folder as a kill of this save would leave it.
        EXPECT_NO_THROW(static_cast<void>(open_checkpoint(folder)));
        if (!has_locks) {
          EXPECT_TRUE(verify(folder).damaged.empty());
        }
        is_looking = false;
        if (calls++ == fails_at) return EIO;
        return call == "lockf" && !has_locks ? ENOSYS : 0;
      };
      save_numbered(folder, own_number);
    } catch (const file_error& failure) {
      saved = false;
      stopped += failure.os_error() == EBUSY ? 1 : 0;
      EXPECT_TRUE(failure.os_error() == EBUSY || (fails_at >= 0 && failure.os_error() == EIO))
          << failure.what();
    }
    if (!rival_saved.valid()) {
      if (saved) break;
      continue;
    }
    const bool other_saved = rival_saved.get();
    const int left = number_in(folder);
    EXPECT_TRUE(other_saved || rivals_end.call >= 0) << turn;
    EXPECT_TRUE(left != older_number || (!saved && !other_saved)) << turn;
    save_numbered(folder, older_number);
    EXPECT_EQ(names_under(folder).size(), 4U) << testing::PrintToString(names_under(folder));
  }
  EXPECT_EQ(stopped > 20, !has_locks);
}

INSTANTIATE_TEST_SUITE_P(with_locks_and_without, rivals, testing::Bool());

TEST(file_systems, without_locks_take_saves) {
  const scratch_folder folder;
  for (const int refusal : {ENOSYS, ENOLCK, EOPNOTSUPP}) {
    file_system disk;
    disk.on_any = [&](std::string_view call) { return call == "lockf" ? refusal : 0; };
    save_numbered(folder.path(), refusal);
    EXPECT_EQ(number_in(folder.path()), refusal);
  }
}

TEST(file_systems, that_lack_random_writes_or_renames_are_named) {
  const scratch_folder folder;
  save_numbered(folder.path(), older_number);
  for (const std::string_view lacking : {"pwrite", "rename"}) {
    file_system disk;
    disk.on_any = [&](std::string_view call) {
      if (call != lacking) return 0;
      return call == "pwrite" ? EINVAL : ENOSYS;
    };
    EXPECT_TRUE(fails(errc::io, {"object stores", lacking == "pwrite" ? "in order" : "renames"},
                      [&] { save_numbered(folder.path(), own_number); }));
    EXPECT_EQ(number_in(folder.path()), older_number);
  }
}

// NFS keeps no file for those who have it open on another machine.
TEST(file_systems, that_call_a_replaced_file_stale_still_give_one_whole_checkpoint) {
  const scratch_folder folder;
  for (int stale_at = 0;; ++stale_at) {
    save_numbered(folder.path(), older_number);
    std::atomic<int> reads{0};
    std::atomic<bool> replacing{false};
    file_system disk;
    disk.on_read = [&](file_system::request&) {
      if (replacing || reads++ != stale_at) return 0;
      replacing = true;
      EXPECT_TRUE(run_rival(folder.path()));
      replacing = false;
      return ESTALE;
    };
    const loaded_checkpoint loaded = load_checkpoint(folder.path());
    if (reads <= stale_at) break;
    EXPECT_EQ(loaded.state, std::to_string(rival_number));
    EXPECT_TRUE(
        saved_model(2, 100, rival_number).is_in({loaded.tensors.begin(), loaded.tensors.end()}));
  }
  file_system disk;
  disk.on_read = [](file_system::request&) { return ESTALE; };
  EXPECT_TRUE(
      fails(errc::io, {"Stale"}, [&] { static_cast<void>(load_checkpoint(folder.path())); }));
}

}  // namespace
}  // namespace hostlink::test
