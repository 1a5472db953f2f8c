// What every test file uses.
#pragma once

#include <gtest/gtest.h>

#include <hostlink/hostlink.hpp>

#include <chrono>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/tuning.hpp"
#include "driver/emulated/emulated_driver.hpp"
#include "support/memory.hpp"
#include "support/rig.hpp"

#define REQUIRE_EMULATED() \
  if (!hostlink::emulated()) GTEST_SKIP() << "needs the emulated device"
#define REQUIRE_GPU() \
  if (!hostlink::test::on_gpu()) GTEST_SKIP() << "needs a GPU"
#define REQUIRE_KERNELS() \
  if (!hostlink::test::gpu().may_launch(0)) GTEST_SKIP() << "needs hostlink's kernels"
#define REQUIRE_DRIVER() \
  if (hostlink::emulated()) GTEST_SKIP() << "needs a GPU, or the stand-in for its driver"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define REQUIRE_NO_SANITIZER() GTEST_SKIP() << "needs more memory than a sanitizer leaves"
#else
#define REQUIRE_NO_SANITIZER() static_cast<void>(0)
#endif

/// Runs the rest of the test in a new process, with variables such as "A=1 B=2" set, and expects
/// status 0 and nothing on stderr.
#define IN_NEW_PROCESS(variables) \
  if (hostlink::test::rerun_alone(variables)) return

namespace hostlink::test {

using namespace std::chrono_literals;
using detail::GiB;
using detail::KiB;
using detail::MiB;

inline detail::driver& gpu() { return detail::driver::get(); }
inline detail::emulated_driver& emulator() { return dynamic_cast<detail::emulated_driver&>(gpu()); }

/// Keeps a stream busy until it is released or destroyed. Declare it after any memory, since
/// freeing waits for the device. The test fails if anything waited it out.
class hold {
 public:
  explicit hold(stream_ref stream);
  hold(const hold&) = delete;
  hold& operator=(const hold&) = delete;
  ~hold() { release(); }

  void release();

 private:
  spin_flags* flags_;
};

/// Whether `action` throws an `error` with `code` whose message holds all of `phrases`.
testing::AssertionResult fails(errc code, std::initializer_list<std::string_view> phrases,
                               const std::function<void()>& action);

testing::AssertionResult holds(const std::string& text, std::string_view phrase);

/// Whether `condition` comes true within some seconds.
bool eventually(const std::function<bool()>& condition);

/// Runs `action` again for as long as the emulated device refuses it on purpose, and returns how
/// often that was.
int despite_refusals(const std::function<void()>& action);

/// How many of this process's threads have `name`.
int threads_named(std::string_view name);

struct command_result {
  int status;
  std::string out;
  std::string err;
};
command_result run_command(const std::string& shell_command);

/// False in the new process.
bool rerun_alone(const std::string& variables);

/// A folder that is removed with this object.
class scratch_folder {
 public:
  explicit scratch_folder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Creates the file and its folders, and returns its path.
  std::string write(const std::string& name, std::string_view contents);

 private:
  std::filesystem::path path_;
};

}  // namespace hostlink::test
