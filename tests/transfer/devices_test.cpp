// The routes that a machine's traits lead to. These run on each emulated machine.
#include <mutex>
#include <random>

#include "support/support.hpp"
#include "transfer/random_copy.hpp"
#include "transfer/submit.hpp"

namespace hostlink::test {
namespace {

#define REQUIRE_TWO_DEVICES() \
  if (device_count() < 2) GTEST_SKIP() << "needs two devices"

TEST(machine, stages_pageable_memory_unless_the_hardware_is_coherent) {
  IN_NEW_PROCESS("");
  const bytes values = pattern((3 * MiB) + 1, 1);
  for (int device = 0; device < device_count(); ++device) {
    const memory on_device(memory_kind::device, bytes(values.size()), device);
    const stream s({.device = device});
    const std::size_t staging = pool_stats().staging;
    bytes back(values.size());
    // The first use loads the kernel and pins, either of which may wait.
    copy(on_device, back, s);
    copy_async(on_device.data(), back.data(), 100, s).wait();
    hold busy(s);
    copy_async(on_device, values, s);
    rig::get().scale_add(s, on_device.data(), values.size(), 3, 1);
    copy_async(back.data(), on_device.data(), 100, s);
    const transfer last = copy_async(&back[100], on_device.data() + 100, back.size() - 100, s);
    busy.release();
    last.wait();
    EXPECT_TRUE(same(back, scaled(values, 3, 1)));
    EXPECT_EQ(pool_stats().staging == staging,
              traits_of(device).paradigm == unified_memory::hardware_coherent);
  }
}

/// A kernel writes on one device, a copy follows, and then a kernel on each. Nothing waits.
void expect_order(int to, int from, stream_ref copying, stream_ref on_target, stream_ref on_source,
                  std::size_t size) {
  const bytes values = pattern(size, 1);
  const memory source(memory_kind::device, values, from);
  const memory target(memory_kind::device, bytes(size), to);
  const auto on = [](int device, const std::function<void()>& action) {
    gpu().with_device(device, action);
  };
  const bool by_hand = !detail::is_default_stream(copying);
  copy(target, source, copying);
  std::optional<hold> busy;
  on(from, [&] {
    busy.emplace(on_source);
    rig::get().scale_add(on_source, source.data(), size, 3, 1);
  });
  if (by_hand) copying.wait(on_source);
  const transfer moving = copy_async(target, source, copying);
  for (const stream_ref each : {on_source, on_target}) {
    if (by_hand) moving.wait_on(each);
  }
  on(from, [&] { rig::get().scale_add(on_source, source.data(), size, 0, 0); });
  on(to, [&] { rig::get().scale_add(on_target, target.data(), size, 5, 2); });
  EXPECT_FALSE(moving.done());
  busy.reset();
  on(to, [&] { on_target.sync(); });
  EXPECT_TRUE(same(target.read(), scaled(scaled(values, 3, 1), 5, 2))) << from << " to " << to;
}

TEST(machine, copies_between_devices_in_stream_order_by_p2p_or_else_through_a_lane) {
  REQUIRE_TWO_DEVICES();
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=32M");
  constexpr std::size_t size = (2 * MiB) + 1;
  const int to = device_count() - 1;
  const stream on_source({.device = 0});
  const stream on_target({.device = to});
  expect_order(to, 0, on_source, on_target, on_source, size);
  expect_order(to, 0, on_target, on_target, on_source, size);
  expect_order(to, 0, stream({.device = 1}), on_target, on_source, size);
  for (const int current : {0, 1, to}) {
    rig::get().set_device(current);
    expect_order(to, 0, {}, {}, {}, size);
  }
  const bool p2p = std::ranges::count(traits_of(0).peers, to) > 0;
  EXPECT_EQ(pool_stats().staging == 0, p2p);
  if (emulated()) {
    EXPECT_EQ(emulator().peer_bytes(), p2p ? 12 * size : 0);
  }
}

void check_copies_between(int to, int from, int rounds, std::int64_t most_elements) {
  std::mt19937 random(1);
  for (int round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
    const stream s({.device = round % device_count()});
    const random_copy one(random, most_elements, std::pair(to, from));
    one.run(s, round % 3 == 0);
    EXPECT_TRUE(one.arrived()) << " in round " << round;
  }
}

TEST(machine, copies_any_strides_rows_and_types_between_devices) {
  REQUIRE_TWO_DEVICES();
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=8M");
  check_copies_between(1, 0, 60, 500);
  check_copies_between(0, 1, 6, 100'000);
}

// The one way to run a relay where there is a single GPU.
TEST(relay, within_one_device_is_right_and_keeps_stream_order) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=8M");
  detail::policy_overrides() = {.forced_route = detail::route::relayed};
  check_copies_between(0, 0, 40, 500);
  check_copies_between(0, 0, 6, 100'000);
  const stream s;
  expect_order(0, 0, s, s, s, 3 * MiB);
  EXPECT_GT(pool_stats().staging, 0U);
}

TEST(relay, takes_over_when_p2p_is_refused_and_leaves_the_copy_to_the_driver_with_no_lane) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:nvlink,nvlink HOSTLINK_PINNED_LIMIT=0");
  emulator().emulate({.refuse_peers = true});
  expect_order(1, 0, {}, {}, {}, MiB);
  device_buffer<float> wide(4, {.device = 0});
  device_buffer<double> wider(4, {.device = 1});
  EXPECT_TRUE(fails(errc::out_of_pinned_memory, {"HOSTLINK_PINNED_LIMIT"},
                    [&] { copy({wider.data(), {4}}, {wide.data(), {4}}, {}, {.convert = true}); }));
  configure({.pinned_limit = 64 * MiB});
  expect_order(1, 0, {}, {}, {}, MiB);
  EXPECT_GT(pool_stats().staging, 0U);
  EXPECT_EQ(emulator().peer_bytes(), 0U);
}

TEST(relay, reports_an_integer_that_does_not_fit_from_either_device) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:3");
  device_buffer<int> source(2, {.device = 1});
  device_buffer<std::uint64_t> target(2, {.device = 2});
  copy(source, std::array{1, -300});
  for (const dtype type : {dtype::int8, dtype::uint64}) {
    EXPECT_TRUE(fails(errc::overflow, {"-300"}, [&] {
      copy({static_cast<void*>(target.data()), type, {2}}, {source.data(), {2}},
           stream({.device = 0}), {.convert = true});
    }));
  }
}

/// Notes its device for each piece, once `gate` can be locked.
class noted_work final : public detail::host_work {
 public:
  noted_work(std::mutex& gate, std::vector<int>& served, int device)
      : gate_(gate), served_(served), device_(device) {}
  void run(std::size_t /*offset*/, std::byte* /*slot*/, std::size_t /*size*/) const override {
    const std::lock_guard lock(gate_);
    served_.push_back(device_);
  }

 private:
  std::mutex& gate_;
  std::vector<int>& served_;
  int device_;
};

TEST(workers, give_a_device_with_one_stream_as_much_as_one_with_many) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:2 HOSTLINK_THREADS=1 HOSTLINK_PINNED_LIMIT=16M");
  std::mutex gate;
  std::vector<int> served;
  std::vector<stream> streams;
  std::vector<transfer> transfers;
  std::unique_lock closed(gate);
  for (const int device : {0, 0, 0, 0, 0, 1}) {
    const detail::staged_work work{.way = detail::direction::host_to_host,
                                   .bytes = 25 * MiB,
                                   .host = std::make_shared<noted_work>(gate, served, device)};
    transfers.push_back(detail::submit(
        {.context = {.device = device}, .legs = {{.path = detail::route::staged, .work = work}}},
        gpu().bind(streams.emplace_back(stream_options{.device = device}))));
  }
  closed.unlock();
  EXPECT_TRUE(eventually([&] { return std::ranges::all_of(transfers, &transfer::done); }));
  ASSERT_EQ(served.size(), 600U);
  EXPECT_NEAR(std::count(served.begin(), served.begin() + 100, 1), 50, 1);
}

}  // namespace
}  // namespace hostlink::test
