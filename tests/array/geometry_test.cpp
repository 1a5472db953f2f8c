#include "array/geometry.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "array/overlap.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

static_assert(dtype_of<const bool> == dtype::boolean && dtype_of<short> == dtype::int16 &&
              dtype_of<unsigned long long> == dtype::uint64 &&
              dtype_of<std::complex<float>> == dtype::complex64);

TEST(dtype, has_a_name_and_a_size) {
  EXPECT_EQ(to_string(dtype::bfloat16), "bfloat16");
  EXPECT_EQ(to_string(dtype::float4_e2m1fn_x2), "float4_e2m1fn_x2");
  EXPECT_EQ(size_of(dtype::complex128), 16U);
  EXPECT_TRUE(fails(errc::invalid_argument, {"200"}, [] { (void)size_of(dtype{200}); }));
}

TEST(array_ref, is_row_major_unless_told_and_read_only_if_const) {
  std::array<float, 6> values{};
  const array_ref matrix(values.data(), {2, 3});
  EXPECT_TRUE(std::ranges::equal(matrix.strides(), std::array{12, 4}));
  EXPECT_EQ(matrix.size_bytes(), 24U);
  EXPECT_FALSE(matrix.read_only());
  EXPECT_TRUE(array_ref(std::as_const(values).data(), {6}).read_only());
  EXPECT_EQ(array_ref(values.data(), {}).size(), 1U);
}

TEST(array_ref, refuses_shapes_that_cannot_exist) {
  const auto refused = [](std::string_view cause, array_ref::extents shape,
                          array_ref::extents strides = {}) {
    float value = 0;
    return fails(errc::invalid_argument, {cause}, [&] { array_ref(&value, shape, {strides}); });
  };
  EXPECT_TRUE(refused("(2, -1) has a negative extent", {2, -1}));
  EXPECT_TRUE(refused("strides (4,)", {2, 2}, {4}));
  EXPECT_TRUE(refused("larger than", {1LL << 40, 1LL << 40}));
  EXPECT_TRUE(refused("larger than", {5}, {1LL << 62}));
}

TEST(geometry, pairs_equal_layouts_as_one_run) {
  std::array<float, 24> a{};
  std::array<float, 24> b{};
  const array_options reversed_and_transposed{{-4, 8, 24}};
  auto layout = detail::pair_up(array_ref(&a[1], {2, 3, 4}, reversed_and_transposed),
                                array_ref(&b[1], {2, 3, 4}, reversed_and_transposed));
  detail::reorder(layout, detail::side::dst);
  EXPECT_EQ(layout.dims, 0);
  EXPECT_EQ(layout.run, 96);
  EXPECT_EQ(static_cast<void*>(layout.dst.base), a.data());
}

TEST(geometry, never_calls_arrays_apart_that_share_a_byte) {
  std::array<std::uint16_t, 400> space{};
  std::mt19937 random(1);
  const auto random_array = [&](std::multiset<std::ptrdiff_t>& covered) {
    const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
    const std::int64_t start = 190 + below(20);
    const array_ref::extents shape{1 + below(4), 1 + below(4)};
    const array_ref::extents steps{4 * (below(7) - 3), below(7) - 3};
    for (std::int64_t index = 0; index < shape[0] * shape[1]; ++index) {
      covered.insert(start + (index / shape[1] * steps[0]) + (index % shape[1] * steps[1]));
    }
    return array_ref(&space.at(start), shape, {{2 * steps[0], 2 * steps[1]}});
  };
  for (int round = 0; round < 20'000; ++round) {
    std::multiset<std::ptrdiff_t> in_a;
    std::multiset<std::ptrdiff_t> in_b;
    const array_ref a = random_array(in_a);
    const array_ref b = random_array(in_b);
    const bool shared = std::ranges::any_of(in_a, [&](auto at) { return in_b.contains(at); });
    ASSERT_TRUE(!shared || detail::may_overlap(a, b));
    ASSERT_TRUE(std::ranges::adjacent_find(in_a) == in_a.end() || detail::may_overlap_itself(a));
  }
  const array_options in_rows_of_10{{20, 2}};
  EXPECT_FALSE(detail::may_overlap(array_ref(space.data(), {9, 4}, in_rows_of_10),
                                   array_ref(&space[4], {9, 6}, in_rows_of_10)));
}

TEST(overlap, in_a_list_is_found_wherever_two_arrays_share_a_byte) {
  bytes memory(6 * 8 * 10);
  const array_ref whole(memory.data(), {6, 8, 10});
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the same lists each time.
  const auto cells_of = [&](const array_ref& part) {
    std::set<const void*> cells;
    for (std::int64_t at = 0; std::cmp_less(at, part.size()); ++at) {
      const auto shape = part.shape();
      cells.insert(part.select(2, at % shape[2])
                       .select(1, at / shape[2] % shape[1])
                       .select(0, at / shape[2] / shape[1])
                       .data());
    }
    return cells;
  };
  int sharing = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<array_ref> parts(8, whole);
    std::vector<const array_ref*> listed;
    for (array_ref& part : parts) {
      for (const std::size_t axis : {0, 1, 2}) {
        const auto first = static_cast<std::int64_t>(random() % whole.shape()[axis]);
        const auto step = std::array<std::int64_t, 4>{1, 2, -1, 100}.at(random() % 4);
        part = part.slice(axis, first, step > 0 ? whole.shape()[axis] : -1, step);
      }
      listed.push_back(&part);
    }
    std::set<std::pair<std::size_t, std::size_t>> found;
    detail::for_each_overlap(
        listed, [](std::size_t) { return true; }, [&](auto a, auto b) { found.emplace(a, b); });
    for (std::size_t pair = 0; pair < 64; ++pair) {
      const std::size_t a = pair / 8;
      const std::size_t b = pair % 8;
      std::set cells = cells_of(parts[a]);
      cells.merge(cells_of(parts[b]));
      if (a >= b || cells.size() == parts[a].size() + parts[b].size()) continue;
      ++sharing;
      ASSERT_TRUE(found.contains({a, b})) << "in round " << round;
    }
  }
  EXPECT_GT(sharing, 100);
}

}  // namespace
}  // namespace hostlink::test
