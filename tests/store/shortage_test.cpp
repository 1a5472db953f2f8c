// A stash when kernels, memory or the driver's goodwill are lacking.
#include <deque>
#include <optional>
#include <thread>

#include "base/machine.hpp"
#include "memory/in_flight.hpp"
#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

void expect_restores(const stash& kept, on_device& data) {
  data.spoil();
  kept.restore({&data.array, 1});
  EXPECT_TRUE(data.intact());
}

TEST(stash_shortage, is_raw_if_asked_or_with_kernels_off_and_unpacks_without_them) {
  IN_NEW_PROCESS("");
  on_device data = trained(MiB + 9);
  const stash packed({&data.array, 1});
  const stash asked({&data.array, 1}, {.pack = false});
  configure({.kernels = false});
  const std::size_t launches = emulated() ? emulator().launches() : 0;
  const stash raw({&data.array, 1});
  EXPECT_LT(packed.held_bytes(), packed.nbytes());
  EXPECT_GE(asked.held_bytes(), asked.nbytes());
  EXPECT_GE(raw.held_bytes(), raw.nbytes());
  for (const stash& each : {packed, asked, raw}) expect_restores(each, data);
  EXPECT_EQ(emulated() ? emulator().launches() : 0, launches);
}

TEST(stash_shortage, works_on_a_full_device) {
  REQUIRE_EMULATED();
  REQUIRE_NO_SANITIZER();
  IN_NEW_PROCESS("");
  on_device data = trained(MiB + 9);
  const stash packed({&data.array, 1});
  const device_buffer<std::byte> most(gpu().free_bytes(0) - (50 * MiB));
  const std::size_t launches = emulator().launches();
  expect_restores(packed, data);
  EXPECT_GT(emulator().launches(), launches) << "a few windows fit";
  trim();
  const device_buffer<std::byte> the_rest(gpu().free_bytes(0) - MiB);
  const stash raw({&data.array, 1});
  EXPECT_LT(packed.held_bytes(), packed.nbytes());
  EXPECT_GE(raw.held_bytes(), raw.nbytes());
  expect_restores(packed, data);
  expect_restores(raw, data);
}

TEST(stash_shortage, takes_little_device_memory_and_gives_it_back) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("");
  const on_device data = trained(100'000);
  const std::vector<stream> streams(8);
  std::deque<on_device> rooms;
  while (rooms.size() < streams.size()) rooms.emplace_back(dtype::bfloat16, data.values);
  const auto taken = [before = emulator().allocated_bytes(memory_kind::device)] {
    return emulator().allocated_bytes(memory_kind::device) - before;
  };
  std::optional<stash> kept(std::in_place, std::span(&data.array, 1));
  EXPECT_EQ(taken(), 0U);
  for (const bool by_trim : {true, false}) {
    hold busy(streams[0]);
    std::vector<transfer> restores;
    for (const stream& each : streams) {
      each.wait(streams[0]);
      restores.push_back(kept->restore_async({&rooms[restores.size()].array, 1}, {.stream = each}));
    }
    EXPECT_GT(taken(), 64 * MiB);
    EXPECT_LE(taken(), 128 * MiB);
    busy.release();
    for (const transfer& each : restores) each.wait();
    if (!by_trim) kept.reset();
    by_trim ? static_cast<void>(trim()) : detail::release_ended();
    EXPECT_EQ(taken(), 0U) << by_trim;
  }
}

TEST(stash_shortage, needs_no_pinned_memory_unless_it_is_to_be_pinned) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=0");
  on_device data = trained(9 * MiB);
  const stash kept({&data.array, 1});
  EXPECT_LT(kept.held_bytes(), kept.nbytes());
  expect_restores(kept, data);
  EXPECT_TRUE(fails(errc::out_of_pinned_memory, {"HOSTLINK_PINNED_LIMIT"},
                    [&] { const stash no({&data.array, 1}, {.memory = stash_memory::pinned}); }));
}

TEST(stash_shortage, is_preferably_pinned_until_the_limit_is_reached) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=16MiB");
  on_device data = trained(6 * MiB);
  const stash_options options{.memory = stash_memory::preferably_pinned};
  const stash first({&data.array, 1}, options);
  const stash second({&data.array, 1}, options);
  EXPECT_EQ(first.memory(), memory_kind::pinned);
  EXPECT_EQ(second.memory(), memory_kind::pageable);
  expect_restores(first, data);
  expect_restores(second, data);
}

TEST(stash_shortage, refuses_at_once_what_the_host_cannot_hold) {
  const on_device data(dtype::uint8, bytes(16));
  const array_ref vast(data.where.data(), {std::int64_t{1} << 46}, {{0}});
  EXPECT_TRUE(fails(errc::out_of_host_memory, {"64 TiB", "stash fewer"},
                    [&] { const stash no({&vast, 1}); }));
}

TEST(stash_shortage, counts_available_memory_with_swap_within_the_cgroup) {
  scratch_folder root;
  EXPECT_EQ(detail::available_memory(root.path()), SIZE_MAX);
  root.write("proc/meminfo",
             "MemTotal: 9000 kB\nHugePages_Total: 0\nMemAvailable:  3072 kB\nSwapFree: 1024 kB\n");
  EXPECT_EQ(detail::available_memory(root.path()), 4 * MiB);
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "1048576\n");
  EXPECT_EQ(detail::available_memory(root.path()), MiB);
}

TEST(stash_shortage, counts_what_a_cgroup_uses_but_not_its_page_cache) {
  scratch_folder root;
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "10000\n");
  root.write("sys/fs/cgroup/job/memory.current", "9900\n");
  EXPECT_EQ(detail::available_memory(root.path()), 100U);
  root.write("sys/fs/cgroup/job/memory.stat",
             "file 7000\nshmem 4000\ninactive_file 1000\nactive_file 2000\n");
  EXPECT_EQ(detail::available_memory(root.path()), 3100U);
  root.write("proc/self/cgroup", "4:memory:/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 500\n");
  EXPECT_EQ(detail::available_memory(root.path()), 1500U);
}

TEST(stash_shortage, can_be_tried_again_after_a_refused_call) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=8M");
  on_device data = trained(MiB / 2);
  int refusals = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    emulator().emulate({.max_delay = 100us, .refusal_rate = 0.02, .seed = seed});
    const stash_memory memory = seed % 2 == 0 ? stash_memory::pageable : stash_memory::pinned;
    std::optional<stash> kept;
    refusals += despite_refusals([&] { kept = stash({&data.array, 1}, {.memory = memory}); });
    data.spoil();
    refusals += despite_refusals([&] { kept->restore({&data.array, 1}); });
    EXPECT_TRUE(data.intact());
  }
  EXPECT_GT(refusals, 5);
}

TEST(stash_shortage, refuses_an_array_that_changes_between_measuring_and_packing) {
  REQUIRE_EMULATED();
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "races on purpose";
#endif
  IN_NEW_PROCESS("");
  on_device data = trained(4 * MiB);
  const bytes noise = pattern(data.values.size(), 2);
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::ranges::copy(noise, data.where.data());
      std::ranges::copy(data.values, data.where.data());
    }
  });
  EXPECT_TRUE(eventually([&] {
    return !!fails(errc::invalid_argument, {"changed while"},
                   [&] { const stash no({&data.array, 1}); });
  }));
}

}  // namespace
}  // namespace hostlink::test
