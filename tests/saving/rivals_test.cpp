// Two processes save to one folder while it is loaded, on file systems with and without locks.
#include <unistd.h>

#include <array>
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

/// One save, during which a rival begins. Without locks the rival then runs to its end, as one on
/// another machine may.
struct meeting {
  /// Returns the save's error number, or 0.
  int run() {
    try {
      file_system disk;
      disk.on_any = [this](std::string_view call) { return before(call); };
      save_numbered(folder, own_number);
      return 0;
    } catch (const file_error& failure) {
      return failure.os_error();
    }
  }

  int before(std::string_view call) {
    thread_local bool is_looking = false;
    if (is_looking) return 0;
    const std::lock_guard lock(in_turn);
    is_looking = true;
    if (calls == begins_at) {
      rival_saved = std::async(std::launch::async, [this] {
        is_looking = true;
        return run_rival(folder, rivals_end);
      });
      if (!has_locks) rival_saved.wait();
    }
    // A loader finds the folder as a kill of this save would leave it.
    EXPECT_NO_THROW(static_cast<void>(open_checkpoint(folder)));
    EXPECT_TRUE(has_locks || verify(folder).damaged.empty());
    is_looking = false;
    if (calls++ == fails_at) return EIO;
    return call == "lockf" && !has_locks ? ENOSYS : 0;
  }

  /// Whatever became of the saves, one is whole, and the next clears away the rest.
  void check_end(int own_error) {
    const bool other_saved = rival_saved.get();
    EXPECT_TRUE(own_error == 0 || own_error == EBUSY || (fails_at >= 0 && own_error == EIO));
    EXPECT_TRUE(other_saved || rivals_end.call >= 0);
    EXPECT_TRUE(number_in(folder) != older_number || (own_error != 0 && !other_saved));
    save_numbered(folder, older_number);
    EXPECT_EQ(names_under(folder).size(), 4U) << testing::PrintToString(names_under(folder));
  }

  std::filesystem::path folder;
  bool has_locks;
  int begins_at;
  fate rivals_end;
  int fails_at;
  std::future<bool> rival_saved{};
  int calls = 0;
  std::mutex in_turn{};
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int calls_a_step = 17;  // Each meeting starts a process, which is slow there.
#else
constexpr int calls_a_step = 1;
#endif

// The rival begins at each call of the save in turn. It ends by itself, is killed at its own call
// of that number, or fails there as the save does. Then it ends at a random call, as the save
// fails.
TEST_P(rivals, leave_one_whole_checkpoint_whatever_becomes_of_either) {
  std::mt19937 random(1);
  int stopped = 0;
  save_numbered(root_.path(), older_number);
  for (int call = 0, most_calls = 1; call < most_calls; call += calls_a_step) {
    const auto some_call = [&] { return static_cast<int>(random() % most_calls); };
    const std::array<std::pair<fate, int>, 4> ends{
        {{{}, -1},
         {{call, true}, -1},
         {{call}, call},
         {{some_call(), random() % 2 == 0}, some_call()}}};
    for (const auto& [rivals_end, fails_at] : ends) {
      SCOPED_TRACE(detail::text("{}, {}, {}", call, rivals_end.call, fails_at));
      meeting both{root_.path(), GetParam(), call, rivals_end, fails_at};
      const int own_error = both.run();
      stopped += own_error == EBUSY ? 1 : 0;
      most_calls = std::max(most_calls, both.calls);
      both.rival_saved.valid() ? both.check_end(own_error)
                               : save_numbered(root_.path(), older_number);
    }
  }
  EXPECT_EQ(stopped > 20 / calls_a_step, !GetParam());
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
