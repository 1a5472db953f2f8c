#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "base/descriptor.hpp"
#include "driver/cuda/library.hpp"
#include "io/file_system.hpp"

namespace hostlink::test {
namespace {

using request = file_system::request;

/// A file of one large matrix between two small tensors.
class reading : public testing::Test {
 protected:
  static constexpr std::int64_t rows = 600;
  static constexpr std::int64_t columns = (16 * 1024) + 3;

  void SetUp() override {
    save(path, {{"a", {small.data(), {3}}},
                {"m", {matrix.data(), {rows, columns}}},
                {"z", {small.data(), {3}}}});
  }

  testing::AssertionResult loads(const load_options& options = {}) {
    const auto tensors = load(path, options);
    if (read(tensors.at("z").data(), 3) != small) return testing::AssertionFailure() << "in z";
    return same(read(tensors.at("m").data(), matrix.size()), matrix);
  }

  [[nodiscard]] bool on_ext4_or_xfs() const {
    struct statfs system{};
    return statfs(path.c_str(), &system) == 0 &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC);
  }

  scratch_folder folder;
  const std::filesystem::path path = folder.path() / "weights";
  const bytes small{1, 2, 3};
  const bytes matrix = pattern(rows * columns, 1);
};

TEST_F(reading, survives_short_and_interrupted_reads) {
  std::atomic<unsigned> calls{0};
  file_system hooks;
  hooks.on_read = [&](request& next) {
    const unsigned call = ++calls;
    next.bytes =
        std::min<std::size_t>(next.bytes, call % 2 == 0 ? 8192 : 1 + (call * 7919 % 50'000));
    return call % 3 == 0 ? EINTR : 0;
  };
  EXPECT_TRUE(loads({.direct = false}));
  EXPECT_TRUE(loads({.direct = true}));
  EXPECT_GT(calls, 1000);
}

TEST_F(reading, falls_back_when_direct_is_refused_at_open) {
  std::atomic<int> refusals{0};
  file_system hooks;
  hooks.on_open = [&](int flags) { return (flags & O_DIRECT) != 0 && ++refusals > 0 ? EINVAL : 0; };
  EXPECT_TRUE(loads({.direct = true}));
  EXPECT_EQ(refusals, 1);
}

TEST_F(reading, falls_back_when_direct_is_refused_at_the_first_read) {
  if (!on_ext4_or_xfs()) GTEST_SKIP() << "needs a file system that has O_DIRECT";
  std::atomic<int> refusals{0};
  file_system hooks;
  hooks.on_read = [&](request& next) { return next.direct && ++refusals > 0 ? EINVAL : 0; };
  EXPECT_TRUE(loads({.direct = true}));
  EXPECT_GT(refusals, 0);
}

TEST_F(reading, bypasses_the_cache_only_for_what_is_not_in_it) {
  if (!on_ext4_or_xfs()) GTEST_SKIP() << "needs a file system that has O_DIRECT";
  std::atomic<std::size_t> direct{0};
  file_system hooks;
  hooks.on_read = [&](request& next) {
    direct += next.direct ? next.bytes : 0;
    return 0;
  };
  EXPECT_TRUE(loads());
  EXPECT_EQ(direct, 0);
  ASSERT_EQ(posix_fadvise(detail::descriptor(path, O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  EXPECT_TRUE(loads());
  EXPECT_GT(direct, matrix.size() / 2);
}

TEST_F(reading, reads_about_what_names_and_slices_need) {
  const array_ref whole = open(path)["m"];
  std::atomic<std::size_t> total{0};
  file_system hooks;
  hooks.on_read = [&](request& next) {
    total += next.bytes;
    return 0;
  };
  EXPECT_EQ(load(path, {.names = {{"a", "z"}}}).size(), 2);
  EXPECT_LT(total.exchange(0), 16 * KiB);

  const array_ref in_memory(matrix.data(), {rows, columns});
  for (const std::size_t axis : {0, 1}) {
    for (const memory_kind kind : {memory_kind::device, memory_kind::pageable}) {
      const std::int64_t eighth = whole.shape()[axis] / 8;
      const array_ref shard = whole.slice(axis, 3 * eighth, 4 * eighth);
      const array_ref::extents shape(shard.shape().begin(), shard.shape().end());
      const memory dst(kind, bytes(shard.size()));
      copy(array_ref(dst.data(), shape), shard);
      EXPECT_LT(total.exchange(0), shard.size() + (16 * KiB));
      bytes expected(shard.size());
      copy(array_ref(expected.data(), shape), in_memory.slice(axis, 3 * eighth, 4 * eighth));
      EXPECT_TRUE(same(dst.read(), expected));
    }
  }
}

TEST_F(reading, reports_a_failed_read_and_can_go_on) {
  {
    file_system hooks;
    hooks.on_read = [](request& next) { return next.offset > 5'000'000 ? EIO : 0; };
    EXPECT_TRUE(fails(errc::io, {"weights", "Input/output error"}, [&] { loads(); }));
  }
  EXPECT_TRUE(loads());
}

TEST_F(reading, never_gives_a_pipeline_what_it_failed_to_read) {
  const array_ref entry = open(path)["m"];
  file_system hooks;
  hooks.on_read = [](request& next) { return next.offset > 350 * columns ? EIO : 0; };
  std::size_t seen = 0;
  const auto body = [&](chunk part, const array_ref&) { seen = part.offset + part.size; };
  pipeline chunks({.chunk_rows = 100});
  EXPECT_TRUE(fails(errc::io, {"weights"}, [&] { chunks.run(body, in(entry)); }));
  EXPECT_EQ(seen, 300);
  EXPECT_TRUE(fails(errc::invalid_argument, {"Use run"}, [&] { chunks.submit(body, in(entry)); }));
}

TEST_F(reading, works_with_small_lanes_and_with_none) {
  for (const char* limit :
       {"HOSTLINK_PINNED_LIMIT=0", "HOSTLINK_PINNED_LIMIT=4M HOSTLINK_THREADS=9"}) {
    if (rerun_alone(limit)) continue;
    EXPECT_TRUE(loads({.direct = true}));
    save(folder.path() / "again", {{"m", load(path).at("m")}});
    bytes back(matrix.size());
    load({{"m", {back.data(), {rows, columns}}}}, folder.path() / "again");
    EXPECT_TRUE(same(back, matrix));
    return;
  }
}

// More loads than there are lanes, on a device with one hardware queue, with every read stuck.
TEST_F(reading, starves_no_other_copy_while_files_hang) {
  IN_NEW_PROCESS("CUDA_DEVICE_MAX_CONNECTIONS=1 HOSTLINK_THREADS=2");
  if (emulated()) emulator().emulate({.shared_queue = true});
  const array_ref entry = open(path)["m"].slice(0, 0, 100);
  const bytes expected(matrix.begin(), matrix.begin() + (100 * columns));
  std::promise<void> release;
  std::atomic<int> stuck{0};
  std::atomic<bool> waited_out{false};
  file_system hooks;
  hooks.on_read = [&, released = release.get_future().share()](request&) {
    ++stuck;
    if (released.wait_for(20s) == std::future_status::timeout) waited_out = true;
    return 0;
  };
  std::vector<std::future<bytes>> loads;
  while (loads.size() < detail::tuning::lanes_per_device + 1) {
    loads.push_back(std::async(std::launch::async, [&] {
      const stream own;
      const memory dst(memory_kind::device, bytes(expected.size()));
      copy(array_ref(dst.data(), {100, columns}), entry, own);
      return dst.read();
    }));
  }
  EXPECT_TRUE(eventually([&] { return stuck == 2 + detail::tuning::file_lanes_per_device; }));
  {
    const memory device(memory_kind::device, bytes(matrix.size()));
    const stream own;
    const transfer upload = copy_async(device.data(), matrix.data(), matrix.size(), own);
    EXPECT_TRUE(eventually([&] { return upload.done(); }));
    EXPECT_TRUE(same(device.read(), matrix));
  }  // Freeing waits for the whole device.
  release.set_value();
  for (auto& each : loads) EXPECT_TRUE(same(each.get(), expected));
  EXPECT_FALSE(waited_out);
}

TEST_F(reading, begins_before_its_stream_arrives_and_writes_only_after) {
  const array_ref entry = open(path)["m"];
  const memory dst(memory_kind::device, bytes(matrix.size()));
  const memory earlier(memory_kind::pinned, pattern(matrix.size(), 2));
  pinned_buffer<spin_flags> flags(1);
  const stream own;
  copy(array_ref(dst.data(), {rows, columns}), entry, own);
  flags.span().front() = {};
  rig::get().spin(own, flags.data(), 20s);
  const bytes staged = pattern(matrix.size(), 3);
  copy_async(dst.data(), staged.data(), staged.size(), own);  // It waits in the stream's own lane.
  const transfer held = copy_async(dst.data(), earlier.data(), matrix.size(), own);
  std::atomic<bool> read_early{false};
  file_system hooks;
  hooks.on_read = [&](request&) {
    read_early = true;
    return 0;
  };
  auto loading = std::async(std::launch::async,
                            [&] { copy(array_ref(dst.data(), {rows, columns}), entry, own); });
  EXPECT_TRUE(eventually([&] { return read_early.load(); }));
  EXPECT_FALSE(held.done());
  std::atomic_ref(flags.span().front().release) = 1;
  loading.get();
  EXPECT_TRUE(same(dst.read(), matrix));
}

TEST_F(reading, ends_when_the_context_dies) {
  IN_NEW_PROCESS("");
  const array_ref entry = open(path)["m"];
  device_buffer<std::uint8_t> dst(matrix.size());
  const stream own;
  copy(array_ref(dst.data(), {rows, columns}), entry, own);
  rig::get().spin(own, nullptr, 100ms);
  rig::get().fault(own);
  EXPECT_TRUE(fails(errc::device_fault, {},
                    [&] { copy(array_ref(dst.data(), {rows, columns}), entry, own); }));
}

TEST_F(reading, refuses_an_entry_as_a_pointer_or_a_slice_outside_it) {
  const array_ref entry = open(path)["a"];
  bytes dst(3);
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"in a file"}, [&] { copy(dst.data(), entry.data(), 3); }));
  EXPECT_TRUE(
      fails(errc::out_of_range, {"extent is 3"}, [&] { std::ignore = entry.slice(0, 1, 4); }));
  EXPECT_TRUE(fails(errc::out_of_range, {"no axis 1"}, [&] { std::ignore = entry.select(1, 0); }));
  copy(array_ref(dst.data(), {3}), entry.slice(0, 2, -1, -1));
  EXPECT_EQ(dst, bytes({3, 2, 1}));
}

TEST(loading, what_does_not_fit_leaks_nothing) {
  REQUIRE_EMULATED();
  REQUIRE_NO_SANITIZER();
  scratch_folder folder;
  const std::string json =
      R"({"a":{"dtype":"U8","shape":[100000000],"data_offsets":[0,100000000]},)"
      R"("b":{"dtype":"U8","shape":[20000000000],"data_offsets":[100000000,20100000000]}})";
  std::string start(8, '\0');
  start[0] = static_cast<char>(json.size());
  const std::string path = folder.write("sparse", start + json);
  std::filesystem::resize_file(path, 8 + json.size() + 20'100'000'000);
  trim();
  const std::size_t before = emulator().allocated_bytes(memory_kind::device);
  EXPECT_TRUE(fails(errc::out_of_device_memory, {"sparse needs 18.7", "has 16 GiB free"},
                    [&] { std::ignore = load(path); }));
  EXPECT_EQ(emulator().allocated_bytes(memory_kind::device), before);
}

TEST_F(reading, lets_progress_read_files_on_many_threads_at_once) {
  IN_NEW_PROCESS("HOSTLINK_THREADS=4");
  constexpr std::ptrdiff_t threads = detail::tuning::file_lanes_per_device;
  file_system hooks;
  hooks.on_read = [](request& next) {
    if (next.bytes >= 64 * KiB) std::this_thread::sleep_for(20ms);
    return 0;
  };
  std::latch together(threads);
  std::vector<std::future<testing::AssertionResult>> loading;
  while (std::ssize(loading) < threads) {
    loading.push_back(std::async(std::launch::async, [&] {
      int calls = 0;
      const auto progress = [&](std::size_t done, std::size_t total) {
        if (++calls != 2) return;  // The first call may come before the load has begun.
        EXPECT_LT(done, total);
        together.arrive_and_wait();
        bytes some(8);
        read_bytes({some.data(), {8}}, path);
      };
      const stream own;
      return loads({.stream = own, .progress = progress});
    }));
  }
  for (auto& each : loading) EXPECT_TRUE(each.get());
}

// A stream that is capturing cannot be waited for, so nothing tells when it has left its lane.
TEST_F(reading, gets_back_the_lanes_that_errors_took_out_of_use) {
  if (!emulated() && detail::installed_driver_version() < 12050) {
    GTEST_SKIP() << "before CUDA 12.5, getting a lane back waits for the device";
  }
  IN_NEW_PROCESS("");
  const memory device(memory_kind::device, bytes(matrix.size()));
  bytes some(8);
  for (std::size_t count = 0; count < 2 * detail::tuning::lanes_per_device; ++count) {
    const stream own;
    file_system hooks;
    hooks.on_read = [&](request&) {
      rig::get().begin_capture(own);
      return EIO;
    };
    EXPECT_TRUE(
        fails(errc::io, {}, [&] { read_bytes({some.data(), {8}}, path, {.stream = own}); }));
    try {
      rig::get().end_capture(own);
    } catch (const error&) {
      rig::get().last_error();  // On a GPU, the wait has broken the capture.
    }
  }
  const stream own;
  hold busy(own);
  const transfer upload = copy_async(device, matrix, own);
  EXPECT_FALSE(upload.done());
  busy.release();
  upload.wait();
  EXPECT_TRUE(same(device.read(), matrix));
  EXPECT_LE(pool_stats().staging, detail::tuning::lanes_per_device * detail::tuning::lane_bytes);
}

}  // namespace
}  // namespace hostlink::test
