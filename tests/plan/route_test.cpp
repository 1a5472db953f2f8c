#include "plan/route.hpp"

#include "array/geometry.hpp"
#include "staging/slot_plan.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::route;

route route_of(memory_kind dst, memory_kind src, std::size_t size, bool blocking) {
  return detail::route_of({.bytes = size, .to = {dst}, .from = {src}}, {.may_block = blocking});
}

TEST(route, what_the_driver_keeps_in_order_goes_straight_to_it) {
  for (const auto a : {memory_kind::pinned, memory_kind::device, memory_kind::managed}) {
    for (const auto b : {memory_kind::device, memory_kind::managed}) {
      EXPECT_EQ(route_of(a, b, 1, false), route::direct);
      EXPECT_EQ(route_of(b, a, GiB, true), route::inline_driver);
    }
  }
}

TEST(route, pageable_memory_reaches_the_driver_only_when_small_and_blocking) {
  EXPECT_EQ(route_of(memory_kind::device, memory_kind::pageable, 1, true), route::inline_driver);
  EXPECT_EQ(route_of(memory_kind::pageable, memory_kind::device, 1, true), route::inline_driver);
  for (const auto other : all_kinds) {
    EXPECT_EQ(route_of(other, memory_kind::pageable, 1, false), route::staged);
    EXPECT_EQ(route_of(memory_kind::pageable, other, 1, false), route::staged);
    EXPECT_EQ(route_of(other, memory_kind::pageable, GiB, true), route::staged);
  }
}

TEST(route, on_one_cpu_the_driver_takes_a_blocking_download_into_memory_that_is_not_new) {
  const detail::segment down{.bytes = GiB, .to = {}, .from = {memory_kind::device}};
  EXPECT_EQ(detail::route_of(down, {.alone = true}), route::inline_driver);
  EXPECT_EQ(detail::route_of(down, {.alone = true, .untouched = {{0, GiB}}}), route::staged);
  EXPECT_EQ(detail::route_of({.bytes = GiB, .to = down.from}, {.alone = true}), route::staged);
}

TEST(route, host_to_host_never_reaches_the_driver) {
  EXPECT_EQ(route_of(memory_kind::pinned, memory_kind::pinned, 1, true), route::inline_host);
  EXPECT_EQ(route_of(memory_kind::pinned, memory_kind::pinned, 1, false), route::staged);
}

/// 1,000 runs, packed on the device and twice as far apart on the host.
detail::strided_layout columns(std::int64_t width) {
  static std::array<std::uint64_t, 2> anywhere;
  const array_ref host(static_cast<void*>(anywhere.data()), dtype::uint8, {1000, width},
                       {{2 * width, 1}});
  return detail::pair_up({static_cast<void*>(anywhere.data()), dtype::uint8, {1000, width}}, host);
}

TEST(route, from_pinned_memory_only_short_runs_are_packed_by_the_host) {
  const auto route_for = [](memory_kind host, std::int64_t width) {
    return detail::route_of({.to = {memory_kind::device},
                             .from = {host},
                             .layout = std::make_shared<detail::strided_layout>(columns(width))},
                            {});
  };
  EXPECT_EQ(route_for(memory_kind::pinned, 4096), route::direct);
  EXPECT_EQ(route_for(memory_kind::pinned, 3), route::staged);
  EXPECT_EQ(route_for(memory_kind::pageable, 4096), route::staged);
}

TEST(route, the_copy_engine_takes_what_it_keeps_up_with_and_all_with_kernels_off) {
  using detail::method;
  EXPECT_EQ(detail::choose_method(columns(4096), true, {}), method::rows);
  EXPECT_EQ(detail::choose_method(columns(8), true, {}), method::kernel);
  EXPECT_EQ(detail::choose_method(columns(8), true, {.kernels = false}), method::rows);
  EXPECT_EQ(detail::choose_block_method(4 * KiB, {}), method::kernel);
  EXPECT_EQ(detail::choose_block_method(4 * MiB, {}), method::copies);
  EXPECT_EQ(detail::choose_block_method(4 * KiB, {.kernels = false}), method::copies);
}

TEST(route, a_conversion_goes_where_it_puts_fewer_bytes_on_the_link) {
  const detail::endpoint host;
  const detail::endpoint device{memory_kind::device};
  const auto narrowing = detail::conversion_between(dtype::float32, dtype::bfloat16);
  const auto widening = detail::conversion_between(dtype::uint8, dtype::float32);
  EXPECT_TRUE(detail::converts_on_host(device, host, narrowing, {}));
  EXPECT_FALSE(detail::converts_on_host(host, device, narrowing, {}));
  EXPECT_FALSE(detail::converts_on_host(device, host, widening, {}));
  EXPECT_TRUE(detail::converts_on_host(host, device, widening, {}));
  EXPECT_TRUE(detail::converts_on_host(device, host, widening, {.kernels = false}));
}

TEST(slot_plan, fits_its_ring_and_covers_the_copy) {
  for (const std::size_t ring : {60 * KiB, (2 * MiB) - (4 * KiB), (32 * MiB) - (4 * KiB)}) {
    for (std::size_t size = 1; size < 100 * GiB; size = (size * 3) + 1) {
      const detail::slot_plan plan = detail::plan_slots(size, ring, size % ring);
      ASSERT_LE(plan.slots * plan.slot_bytes, ring);
      ASSERT_GE(plan.slots, detail::tuning::min_slots);
      ASSERT_LE(plan.slots, detail::tuning::max_slots);
      ASSERT_EQ(plan.slot_bytes % plan.piece_bytes, 0U);
      ASSERT_EQ(plan.ring_offset(0) % plan.slot_bytes, 0U);
      const std::size_t last = plan.steps() - 1;
      ASSERT_EQ((last * plan.slot_bytes) + plan.step_bytes(last), size);
    }
  }
}

}  // namespace
}  // namespace hostlink::test
