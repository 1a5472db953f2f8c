#include <fcntl.h>

#include <atomic>

#include "io/file_system.hpp"

namespace hostlink::test {
namespace {

using request = file_system::request;

/// The parameter says whether the file system has files with no name.
class saving : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    hooks.on_open = [](int flags) {
      return (flags & O_TMPFILE) == O_TMPFILE && !GetParam() ? EOPNOTSUPP : 0;
    };
  }

  void TearDown() override {
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 1);
  }

  const bytes old{'o', 'l', 'd'};
  const bytes values = pattern((5 * MiB) + 1, 1);
  const memory source{memory_kind::device, values};
  scratch_folder folder;
  const std::string path = folder.write("weights", "old");
  file_system hooks;
};

TEST_P(saving, survives_short_and_interrupted_writes_and_syncs_before_it_renames) {
  std::atomic<unsigned> calls{0};
  hooks.on_write = [&](request& next) {
    next.bytes = std::min<std::size_t>(next.bytes, 70'001);
    return ++calls % 3 == 0 ? EINTR : 0;
  };
  std::vector<bool> replaced_at_sync;
  hooks.on_sync = [&] {
    replaced_at_sync.push_back(contents_of(path) != old);
    return 0;
  };
  save_array(path, as_array(source));
  EXPECT_EQ(replaced_at_sync, std::vector({false, true}));
  EXPECT_TRUE(same(read(load_array(path).data(), values.size()), values));
}

TEST_P(saving, keeps_the_old_file_when_the_disk_fills) {
  hooks.on_write = [](request& next) {
    next.bytes = std::min(next.bytes, MiB);
    return next.offset > 3'000'000 ? ENOSPC : 0;
  };
  EXPECT_TRUE(
      fails(errc::io, {"weights", "No space"}, [&] { save(path, {{"x", as_array(source)}}); }));
  EXPECT_EQ(contents_of(path), old);
}

TEST_P(saving, keeps_the_old_file_when_the_sync_fails) {
  hooks.on_sync = [] { return EDQUOT; };
  EXPECT_TRUE(
      fails(errc::io, {"weights", "quota"}, [&] { save(path, {{"x", as_array(source)}}); }));
  EXPECT_EQ(contents_of(path), old);
}

INSTANTIATE_TEST_SUITE_P(files, saving, testing::Bool());

TEST(byte_ranges, go_to_and_from_every_kind_of_memory) {
  const bytes values = pattern((3 * MiB) + 5, 2);
  for (const memory_kind kind : all_kinds) {
    scratch_folder folder;
    const std::string path = folder.write("raw", "12345");
    write_bytes(path, as_array(memory(kind, values)), {.offset = 3});
    EXPECT_TRUE(same(std::span<const std::uint8_t>(contents_of(path)).subspan(3), values));
    const memory back(kind, bytes(values.size()));
    read_bytes(as_array(back).slice(0, 1, std::ssize(values) - 1), path, {.offset = 4});
    bytes expected = values;
    expected.front() = expected.back() = 0;
    EXPECT_TRUE(same(back.read(), expected));
  }
}

TEST(large_copy, passes_through_a_file_beyond_4_gib) {
  scratch_folder folder;
  const std::string path = folder.write("sparse", "");
  const bytes values = pattern(MiB, 3);
  const memory device(memory_kind::device, values);
  write_bytes(path, as_array(device), {.offset = (4 * GiB) - 1000});
  const memory back(memory_kind::device, bytes(MiB - 2000));
  read_bytes(as_array(back), path, {.offset = (4 * GiB) + 1000});
  EXPECT_TRUE(same(back.read(), std::span(values).subspan(2000)));
}

}  // namespace
}  // namespace hostlink::test
