// A save over older weights fails, or is killed, at each of its system calls.
#include <mutex>

#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

namespace fs = std::filesystem;

enum class saved_as { file, shards, checkpoint };

struct replacement {
  saved_as before;
  saved_as after;
  bool in_background;
};

constexpr std::array replacements{replacement{saved_as::file, saved_as::shards, false},
                                  replacement{saved_as::shards, saved_as::shards, true},
                                  replacement{saved_as::checkpoint, saved_as::checkpoint, false},
                                  replacement{saved_as::checkpoint, saved_as::checkpoint, true}};

class crashing : public testing::Test {
 protected:
  static void write(const fs::path& folder, const saved_model& model, saved_as form, bool later) {
    const checkpoint state{model.tensors, std::to_string(model.tensors.size())};
    if (form == saved_as::checkpoint) {
      later ? save_checkpoint_async(folder, state, {.shard_size = 1}).wait()
            : save_checkpoint(folder, state, {.shard_size = 1});
    } else if (form == saved_as::shards) {
      later ? save_async(folder, model.tensors, {.shard_size = 1}).wait()
            : save(folder, model.tensors, {.shard_size = 1});
    } else {
      save(folder / "model.safetensors", model.tensors);
    }
  }

  fs::path new_folder(saved_as form) {
    const std::string name = std::to_string(folders_++);
    root_.write(name + "/notes.safetensors.txt", "mine");
    write(root_.path() / name, old_, form, false);
    return root_.path() / name;
  }

  /// Returns whether the folder holds the new weights. The next save must then leave no remains.
  bool check(const fs::path& folder, saved_as form) {
    bool is_new = false;
    if (form == saved_as::checkpoint) {
      const checkpoint found = open_checkpoint(folder);
      is_new = found.state == std::to_string(new_.tensors.size());
      EXPECT_TRUE((is_new ? new_ : old_).is_in(found.tensors));
    } else {
      is_new = new_.is_in(folder);
      EXPECT_TRUE(is_new || old_.is_in(folder));
    }
    write(folder, last_, form, false);
    const file_names left = names_under(folder);
    EXPECT_EQ(left.size(), form == saved_as::checkpoint ? 4U : 3U) << testing::PrintToString(left);
    EXPECT_TRUE(left.contains("notes.safetensors.txt"));
    fs::remove_all(folder);
    return is_new;
  }

  scratch_folder root_{"/dev/shm"};
  int folders_ = 0;
  saved_model old_{2, 100, 1};
  saved_model new_{3, 100, 2};
  saved_model last_{1, 100, 3};
};

// A kill leaves the folder as it is before some call, so a copy made then stands for one.
TEST_F(crashing, a_kill_at_any_call_leaves_the_old_weights_or_the_new) {
  for (const replacement& each : replacements) {
    const fs::path folder = new_folder(each.before);
    std::vector<fs::path> killed;
    {
      std::mutex copying;
      file_system disk;
      disk.on_any = [&](const char*) {
        const std::lock_guard lock(copying);
        const fs::path& copy = killed.emplace_back(root_.path() / std::to_string(folders_++));
        fs::create_directory(copy);
        std::error_code removed_meanwhile;
        for (const std::string& name : names_under(folder)) {
          fs::copy_file(folder / name, copy / name, removed_meanwhile);
        }
        return 0;
      };
      write(folder, new_, each.after, each.in_background);
    }
    std::vector<bool> is_new;
    is_new.reserve(killed.size());
    for (const fs::path& copy : killed) is_new.push_back(check(copy, each.after));
    ASSERT_GT(is_new.size(), 40U);
    EXPECT_TRUE(!is_new.front() && is_new.back() && std::ranges::is_sorted(is_new));
  }
}

TEST_F(crashing, a_failure_of_any_call_leaves_the_old_weights_or_the_new) {
  for (const replacement& each : replacements) {
    // A disk may fail once, or from then on.
    for (const bool for_good : {false, true}) {
      int refusals = 0;
      for (int doomed = 0;; ++doomed) {
        const fs::path folder = new_folder(each.before);
        std::atomic<int> calls{0};
        bool succeeded = true;
        try {
          file_system disk;
          disk.on_any = [&](const char*) {
            const int number = calls++;
            return number == doomed || (for_good && number > doomed) ? EIO : 0;
          };
          write(folder, new_, each.after, each.in_background);
        } catch (const file_error& failure) {
          EXPECT_EQ(failure.os_error(), EIO) << failure.what();
          succeeded = false;
          ++refusals;
        }
        ASSERT_TRUE(check(folder, each.after) || !succeeded) << "call " << doomed;
        if (calls <= doomed) break;
      }
      EXPECT_GT(refusals, 20);
    }
  }
}

TEST_F(crashing, a_full_disk_leaves_the_folder_as_it_was) {
  const fs::path folder = new_folder(saved_as::checkpoint);
  const file_names before = names_under(folder);
  file_system disk;
  disk.on_any = [](std::string_view call) { return call == "fallocate" ? ENOSPC : 0; };
  EXPECT_TRUE(fails(errc::io, {"No space left"},
                    [&] { write(folder, new_, saved_as::checkpoint, false); }));
  EXPECT_EQ(names_under(folder), before);
}

}  // namespace
}  // namespace hostlink::test
