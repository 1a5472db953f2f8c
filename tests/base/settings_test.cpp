#include <sched.h>

#include <cstdlib>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

constexpr std::string_view worker = "hostlink-worker";

void stage_a_copy() {
  const bytes source = pattern(40 * MiB, 1);
  device_buffer<std::uint8_t> device(source.size());
  copy(device, source);
  EXPECT_TRUE(same(read(device.data(), device.size()), source));
}

void expect_workers(int count) {
  stage_a_copy();
  EXPECT_TRUE(eventually([&] { return threads_named(worker) == count; })) << threads_named(worker);
}

void keep_cpus(int count) {
  cpu_set_t cpus;
  ASSERT_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
  for (int cpu = 0; CPU_COUNT(&cpus) > count; ++cpu) CPU_CLR(cpu, &cpus);
  ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

TEST(settings, one_cpu_gets_one_worker) {
  IN_NEW_PROCESS("HOSTLINK_THREADS=");
  keep_cpus(1);
  expect_workers(1);
}

TEST(settings, two_cpus_get_one_worker_beside_the_caller) {
  IN_NEW_PROCESS("HOSTLINK_THREADS=");
  keep_cpus(2);
  expect_workers(1);
}

TEST(settings, come_from_the_environment_and_then_from_configure) {
  IN_NEW_PROCESS("HOSTLINK_THREADS=' 3' HOSTLINK_PINNED_LIMIT='1.5 gb'");
  expect_workers(3);
  EXPECT_EQ(pool_stats().limit, 1'500'000'000U);
  configure({.threads = 10, .pinned_limit = GiB});
  expect_workers(10);
  EXPECT_EQ(pool_stats().limit, GiB);

  EXPECT_TRUE(fails(errc::invalid_argument, {"threads", "\"0\""},
                    [] { configure({.threads = 0, .pinned_limit = MiB}); }));
  EXPECT_EQ(pool_stats().limit, GiB);
}

TEST(settings, workers_can_be_replaced_under_a_parked_copy) {
  IN_NEW_PROCESS("HOSTLINK_THREADS=4");
  const bytes source = pattern(5 * MiB, 1);
  device_buffer<std::uint8_t> device(source.size());
  const stream s;
  hold busy(s);
  copy_async(device, source, s);
  configure({.threads = 2});
  busy.release();
  s.sync();
  EXPECT_TRUE(same(read(device.data(), device.size()), source));
}

TEST(settings, a_malformed_variable_is_named_and_nothing_is_written) {
  IN_NEW_PROCESS("");
  const bytes source(10, 1);
  bytes result(10, 0);
  for (const auto& each :
       std::vector<std::pair<const char*, const char*>>{{"HOSTLINK_THREADS", "abc"},
                                                        {"HOSTLINK_THREADS", "0"},
                                                        {"HOSTLINK_THREADS", "4.5"},
                                                        {"HOSTLINK_THREADS", "100000"},
                                                        {"HOSTLINK_PINNED_LIMIT", "lots"},
                                                        {"HOSTLINK_KERNELS", "some"},
                                                        {"HOSTLINK_WITHOUT", "kernels batch_copy"},
                                                        {"HOSTLINK_GPUDIRECT_STORAGE", "maybe"},
                                                        {"HOSTLINK_DEVICE", "emulated:grace,"},
                                                        {"HOSTLINK_DEVICE", "emulated:17"},
                                                        {"HOSTLINK_DEVICE", "0"},
                                                        {"HOSTLINK_DEVICE", "emulated:0"}}) {
    setenv(each.first, each.second, 1);
    EXPECT_TRUE(
        fails(errc::invalid_argument, {each.first, each.second}, [&] { copy(result, source); }));
    unsetenv(each.first);
  }
  EXPECT_TRUE(same(result, bytes(10, 0)));
}

}  // namespace
}  // namespace hostlink::test
