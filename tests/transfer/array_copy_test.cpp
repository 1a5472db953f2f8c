#include <algorithm>
#include <numeric>
#include <random>

#include "support/support.hpp"
#include "transfer/random_copy.hpp"
#include "transfer/survey.hpp"

namespace hostlink::test {
namespace {

using detail::method;
using detail::route;

/// Makes random copies behind a busy stream.
void check_random_copies(int rounds, std::int64_t most_elements, unsigned seed = 1) {
  std::mt19937 random(seed);
  const stream s;
  for (int round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
    const random_copy one(random, most_elements);
    rig::get().spin(s, nullptr, 200us);
    one.run(s, round % 2 == 0);
    EXPECT_TRUE(one.arrived()) << " in round " << round;
  }
}

TEST(array_copy, of_any_strides_rows_types_and_byte_orders_equals_a_loop_over_elements) {
  check_random_copies(400, 500);
  check_random_copies(20, 600'000);
}

TEST(array_copy, is_right_by_every_route) {
  unsigned seed = 1;
  for (const method how : {method::kernel, method::rows, method::copies}) {
    for (const route way : {route::direct, route::staged}) {
      detail::policy_overrides() = {.forced_method = how, .forced_route = way};
      check_random_copies(40, 1000, ++seed);
    }
  }
  detail::policy_overrides() = {};
}

TEST(array_copy, is_right_and_launches_nothing_with_kernels_off) {
  IN_NEW_PROCESS("HOSTLINK_KERNELS=off");
  check_random_copies(150, 500);
  if (emulated()) {
    EXPECT_EQ(emulator().launches(), 0);
  }
}

TEST(array_copy, converts_between_device_arrays_of_several_parts_with_kernels_off) {
  IN_NEW_PROCESS("HOSTLINK_KERNELS=off");
  std::vector<std::int32_t> values((2 * MiB) + 3);
  std::iota(values.begin(), values.end(), -9);
  device_buffer<std::int32_t> narrow(values.size());
  device_buffer<std::int64_t> wide(values.size());
  const stream s;
  rig::get().spin(s, nullptr, 20ms);
  copy_async(narrow, values, s);
  const std::int64_t count = std::ssize(values);
  copy_async(array_ref(wide.data(), dtype::int64, {count}),
             array_ref(narrow.data(), dtype::int32, {count}), s, {.convert = true});
  std::vector<std::int64_t> result(values.size());
  copy(result, wide, s);
  EXPECT_TRUE(std::ranges::equal(result, values));
}

TEST(array_copy, is_right_where_slots_cut_through_elements) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=2M");
  check_random_copies(40, 40'000);
}

TEST(array_copy, is_right_with_no_lanes) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=0");
  check_random_copies(80, 500);
}

TEST(array_copy, joins_neighbours_on_the_device_and_spares_the_gaps_between_others) {
  const bytes source = pattern(2000, 1);
  const memory device(memory_kind::device, bytes(2000));
  bytes expected(2000);
  bytes result(2000);
  std::vector<array_ref> sources;
  std::vector<array_ref> on_device;
  std::vector<array_ref> results;
  for (const auto& [start, size] : {std::pair{0, 128}, {128, 64}, {192, 70}, {320, 64}, {384, 9}}) {
    sources.push_back({&source[start], {size}});
    on_device.push_back({device.data() + start, {size}});
    results.push_back({&result[start], {size}});
    std::copy_n(&source[start], size, &expected[start]);
  }
  hostlink::copy(on_device, sources);
  EXPECT_TRUE(same(device.read(), expected));
  hostlink::copy(results, on_device);
  EXPECT_TRUE(same(result, expected));
}

TEST(array_copy, checks_the_whole_batch_before_it_writes) {
  std::vector<int> values{1, 2, 3, 4, 5, 6};
  std::vector<int> first(6);
  std::vector<int> second(6);
  const array_ref source(values.data(), {2, 3});
  const auto refused = [&](std::initializer_list<std::string_view> phrases, const array_ref& dst) {
    return fails(errc::invalid_argument, phrases, [&] {
      copy(std::array{array_ref(first.data(), {2, 3}), dst}, std::array{source, source});
    });
  };
  EXPECT_TRUE(refused({"pair 1", "(3, 2)", "(2, 3)"}, {second.data(), {3, 2}}));
  EXPECT_TRUE(refused({"float32", "int32"}, {second.data(), dtype::float32, {2, 3}}));
  EXPECT_TRUE(refused({"read-only"}, {std::as_const(second).data(), {2, 3}}));
  EXPECT_TRUE(refused({"overlap one another"}, {second.data(), {2, 3}, {{0, 4}}}));
  EXPECT_TRUE(refused({"destination 0", "destination 1", "overlap"}, {first.data(), {2, 3}}));
  EXPECT_TRUE(refused({"source", "destination 1", "overlap"}, {values.data(), {2, 3}}));
  EXPECT_TRUE(refused({"null"}, {static_cast<int*>(nullptr), {2, 3}}));
  EXPECT_TRUE(fails(errc::invalid_argument, {"0 destinations and 1 sources"},
                    [&] { copy(std::vector<array_ref>(), std::array{source}); }));
  EXPECT_EQ(first, std::vector<int>(6));
}

TEST(array_copy, to_device_and_to_host_make_row_major_arrays_of_the_type_asked_for) {
  const std::array<std::int16_t, 6> values{1, 2, 3, 4, 5, -6};
  const device_array transposed =
      to_device({values.data(), {3, 2}, {{2, 6}}}, {.type = dtype::float32});
  EXPECT_EQ(kind_of(transposed.data()), memory_kind::device);
  const host_array back = to_host(transposed, {.type = dtype::float64});
  EXPECT_TRUE(std::ranges::equal(back.shape(), std::array{3, 2}));
  EXPECT_TRUE(std::ranges::equal(std::span(static_cast<double*>(back.data()), 6),
                                 std::array{1, 4, 2, 5, 3, -6}));
  EXPECT_EQ(to_host(to_device({values.data(), {0, 2}})).size(), 0U);
  EXPECT_TRUE(fails(errc::invalid_argument, {"no conversion"},
                    [&] { std::ignore = to_host(transposed, {.type = dtype::int8}); }));
}

TEST(array_copy, a_strided_array_on_another_device_is_refused_not_faulted_on) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated:2");
  device_buffer<int> device(8, {.device = 1});
  std::array<int, 4> host{};
  EXPECT_TRUE(fails(errc::invalid_argument, {"device 1", "device 0"}, [&] {
    copy({host.data(), {4}}, {device.data(), {4}, {{8}}}, stream({.device = 0}));
  }));
}

// Comparing every pair of these would outlast the test's process many times over.
TEST(array_copy, takes_very_many_columns_of_one_matrix) {
  REQUIRE_NO_SANITIZER();
  IN_NEW_PROCESS("");
  constexpr std::int64_t width = 300'000;
  const bytes values = pattern(2 * width, 1);
  bytes result(values.size());
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (std::int64_t column = 0; column < width; ++column) {
    dst.push_back(array_ref(result.data(), {2, width}).select(1, column));
    src.push_back(array_ref(values.data(), {2, width}).select(1, column));
  }
  copy(dst, src);
  EXPECT_TRUE(same(result, values));
  dst.back() = dst[width - 2];
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"299998", "299999", "overlap"}, [&] { copy(dst, src); }));
}

}  // namespace
}  // namespace hostlink::test
