#include "support/support.hpp"

#include <sys/wait.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"

namespace hostlink::test {
namespace {

namespace fs = std::filesystem;

/// Never freed or reused: a kernel may read its flags after its hold is gone.
spin_flags* new_flags() {
  constexpr std::size_t count = 64 * KiB;
  static auto* const all = static_cast<spin_flags*>(
      gpu().allocate(0, detail::allocation_kind::pinned, count * sizeof(spin_flags)));
  static std::atomic<std::size_t> used{0};
  const std::size_t index = used++;
  if (index >= count) throw std::length_error("too many holds in one process");
  return new (all + index) spin_flags{};
}

std::string contents_of(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

}  // namespace

hold::hold(stream_ref stream) : flags_(new_flags()) { rig::get().spin(stream, flags_, 20s); }

void hold::release() {
  EXPECT_EQ(std::atomic_ref(flags_->timed_out).load(), 0U) << "something waited for a held stream";
  std::atomic_ref(flags_->release) = 1;
}

testing::AssertionResult holds(const std::string& text, std::string_view phrase) {
  if (text.find(phrase) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << phrase << "\" is not in: " << text;
}

testing::AssertionResult fails(errc code, std::initializer_list<std::string_view> phrases,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const error& failure) {
    if (failure.code() != code) {
      return testing::AssertionFailure()
             << "code " << static_cast<int>(failure.code()) << ": " << failure.what();
    }
    for (const auto phrase : phrases) {
      if (auto found = holds(failure.what(), phrase); !found) return found;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 15s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

int despite_refusals(const std::function<void()>& action) {
  for (int refusals = 0;; ++refusals) {
    try {
      action();
      return refusals;
    } catch (const error& failure) {
      if (!emulated() || failure.cuda_status() != detail::status::not_supported) throw;
    }
  }
}

int threads_named(std::string_view name) {
  int count = 0;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    if (detail::first_line(task.path() / "comm") == name) ++count;
  }
  return count;
}

command_result run_command(const std::string& shell_command) {
  const scratch_folder folder;
  const std::string line = detail::text("({}) >{}/out 2>{}/err", shell_command,
                                        folder.path().c_str(), folder.path().c_str());
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents_of(folder.path() / "out"),
          contents_of(folder.path() / "err")};
}

bool rerun_alone(const std::string& variables) {
  if (std::getenv("HOSTLINK_TEST_ALONE") != nullptr) return false;
  const auto* test = testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = detail::text("{}.{}", test->test_suite_name(), test->name());
  const auto [status, out, err] =
      run_command(detail::text("env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX "
                               "HOSTLINK_TEST_ALONE=1 {} timeout 240 '{}' --gtest_filter='{}'",
                               variables, fs::read_symlink("/proc/self/exe").c_str(), name));
  EXPECT_EQ(status, 0) << out;
  EXPECT_EQ(err, "");
  EXPECT_TRUE(holds(out, "[ RUN      ] " + name));
  return true;
}

scratch_folder::scratch_folder(const fs::path& parent) {
  std::string name = parent / "hostlink-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("no scratch folder");
  path_ = name;
}

scratch_folder::~scratch_folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string scratch_folder::write(const std::string& name, std::string_view contents) {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

}  // namespace hostlink::test
