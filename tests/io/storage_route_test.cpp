#include <dlfcn.h>
#include <fcntl.h>

#include <atomic>

#include "io/file_system.hpp"

namespace hostlink::test {
namespace {

/// Without udev's records, as in most containers, cuFile refuses disks, and sometimes tmpfs too.
bool lacks_udev() { return !emulated() && !std::filesystem::exists("/run/udev"); }

class storage_route : public testing::Test {
 protected:
  void SetUp() override {
    save(path, {{"a", {small.data(), {3}}}, {"m", {large.data(), {std::ssize(large)}}}});
  }
  void TearDown() override { configure({.gpudirect_storage = storage_mode::automatic}); }

  /// Loads the file, checks it, and returns how many bytes the lanes read of its tensors.
  std::size_t staged_by_loading(const load_options& options = {}) {
    std::atomic<std::size_t> staged{0};
    const std::size_t before = emulated() ? emulator().storage_bytes() : 0;
    file_system hooks;
    hooks.on_read = [&](file_system::request& next) {
      if (next.bytes >= 64 * KiB) staged += next.bytes;
      return 0;
    };
    const auto tensors = load(path, options);
    EXPECT_TRUE(same(read(tensors.at("a").data(), 3), small));
    EXPECT_TRUE(same(read(tensors.at("m").data(), large.size()), large));
    return emulated() ? staged - std::min(staged.load(), emulator().storage_bytes() - before)
                      : +staged;
  }

  bool refused_for_lack_of_udev() {
    return lacks_udev() &&
           fails(errc::unsupported, {"/run/udev", "auto or off"}, [&] { staged_by_loading(); });
  }

  scratch_folder folder{lacks_udev() ? "/dev/shm" : std::filesystem::temp_directory_path()};
  const std::filesystem::path path = folder.path() / "weights";
  const bytes small{1, 2, 3};
  const bytes large = pattern((17 * MiB) + 5, 1);
};

bool has_cufile() { return emulated() || dlopen("libcufile.so.0", RTLD_LAZY) != nullptr; }

TEST_F(storage_route, when_on_gives_the_right_bytes_in_stream_order_or_says_what_is_missing) {
  configure({.gpudirect_storage = storage_mode::on});
  if (!has_cufile()) {
    EXPECT_TRUE(
        fails(errc::unsupported, {"libcufile.so.0", "auto or off"}, [&] { staged_by_loading(); }));
    GTEST_SKIP() << "needs cuFile";
  }
  if (refused_for_lack_of_udev()) GTEST_SKIP() << "needs /run/udev";
  std::pair<std::size_t, std::size_t> progress;
  EXPECT_EQ(
      staged_by_loading({.progress = [&](auto done, auto total) { progress = {done, total}; }}),
      0U);
  EXPECT_EQ(progress, std::pair(large.size() + 3, large.size() + 3));

  const memory device(memory_kind::device, bytes(MiB + 2, 9));
  const stream s;
  rig::get().spin(s, nullptr, 50ms);
  rig::get().scale_add(s, device.data(), device.size(), 0, 7);
  copy({device.data() + 1, {MiB}}, hostlink::open(path)["m"].slice(0, 5, MiB + 5), s);
  bytes expected(large.begin() + 4, large.begin() + MiB + 6);
  expected.front() = expected.back() = 7;
  EXPECT_TRUE(same(device.read(), expected));
}

TEST_F(storage_route, when_on_leaves_strides_to_the_lanes_and_notices_a_file_that_shrank) {
  if (!has_cufile()) GTEST_SKIP() << "needs cuFile";
  configure({.gpudirect_storage = storage_mode::on});
  if (refused_for_lack_of_udev()) GTEST_SKIP() << "needs /run/udev";
  const array_ref entry = hostlink::open(path)["m"];
  const memory device(memory_kind::device, bytes(large.size()));
  copy({device.data(), {2}}, entry.slice(0, 0, 4, 2));
  EXPECT_TRUE(same(read(device.data(), 2), bytes{large[0], large[2]}));
  std::filesystem::resize_file(path, MiB);
  try {
    copy({device.data(), {std::ssize(large)}}, entry);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const file_error& failure) {
    EXPECT_EQ(failure.path(), path);
  }
}

TEST_F(storage_route, by_default_is_taken_only_with_the_trait_and_past_the_cache) {
  const bool direct = detail::descriptor(path, O_RDONLY | O_DIRECT).get() >= 0;
  if (emulated() || !traits_of(0).gpudirect_storage) {
    EXPECT_EQ(staged_by_loading({.direct = true}) == 0, traits_of(0).gpudirect_storage && direct);
  }
  EXPECT_GE(staged_by_loading({.direct = false}), large.size() - (64 * KiB));
  configure({.gpudirect_storage = storage_mode::off});
  EXPECT_GE(staged_by_loading({.direct = true}), large.size() - (64 * KiB));
}

}  // namespace
}  // namespace hostlink::test
