// How a streamer spends its budget, and gives out its buffer. None of this needs a device.
#include <algorithm>
#include <numeric>
#include <random>

#include "streamer/buffer_map.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::buffer_map;
using detail::placement;

/// "R" for a resident group, and "." for one that streams.
std::string drawn(const residency& plan) {
  std::string picture;
  for (const bool resident : plan.resident) picture += resident ? 'R' : '.';
  return picture;
}

TEST(residency, spends_a_budget_on_the_buffer_first_and_spreads_the_rest) {
  const std::vector<std::size_t> equal(12, GiB);
  for (const auto& [budget, picture, buffer] :
       {std::tuple(1, "............", 1), std::tuple(3, "............", 3),
        std::tuple(6, "...R...R...R", 3), std::tuple(9, ".R.R.R.R.R.R", 3),
        std::tuple(12, "RRRRRRRRRRRR", 0), std::tuple(99, "RRRRRRRRRRRR", 0)}) {
    const residency plan = plan_residency(equal, budget * GiB);
    EXPECT_EQ(drawn(plan), picture);
    EXPECT_EQ(plan.buffer_bytes, buffer * GiB);
  }
}

TEST(residency, keeps_tiny_groups_and_those_that_would_make_the_buffer_huge) {
  std::vector<std::size_t> sizes(40, GiB);
  sizes[0] = 4 * GiB;
  sizes[2] = KiB;
  EXPECT_EQ(drawn(plan_residency(sizes, (7 * GiB) + KiB)), "R.R" + std::string(37, '.'));
  EXPECT_EQ(drawn(plan_residency(sizes, 4 * GiB)), std::string(40, '.'));
}

TEST(residency, streams_few_large_groups_where_all_are_light) {
  std::vector<std::size_t> sizes;
  while (sizes.size() < 24) sizes.push_back(sizes.size() % 2 == 0 ? 2 * MiB : MiB);
  EXPECT_EQ(drawn(plan_residency(sizes, 19 * MiB)), ".R.R.R.R.R.R.R.R.R.R.R.R");
}

TEST(residency, names_the_least_budget_that_would_do) {
  EXPECT_TRUE(fails(errc::invalid_argument, {"least", "3145728 bytes"}, [] {
    static_cast<void>(plan_residency(std::array{MiB, 3 * MiB}, (3 * MiB) - 1));
  }));
}

TEST(residency, stays_within_any_budget_and_has_room_for_each_group) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::size_t> sizes(1 + (random() % 30));
    for (std::size_t& each : sizes) each = random() % (std::size_t{1} << (random() % 33));
    const std::size_t least = std::ranges::max(sizes);
    const std::size_t total = std::reduce(sizes.begin(), sizes.end());
    const std::size_t budget = least + (random() % (total - least + 1));
    const residency plan = plan_residency(sizes, budget);
    std::size_t kept = 0;
    for (std::size_t group = 0; group < sizes.size(); ++group) {
      kept += plan.resident[group] ? sizes[group] : 0;
      ASSERT_TRUE(plan.resident[group] || sizes[group] <= plan.buffer_bytes);
    }
    ASSERT_EQ(plan.resident_bytes, kept);
    ASSERT_LE(kept + plan.buffer_bytes, budget);
  }
}

/// The groups that the new one replaces, or nothing if it has no room.
std::optional<std::vector<std::size_t>> place(buffer_map& map, std::size_t group, std::size_t bytes,
                                              std::initializer_list<std::size_t> staying = {}) {
  const auto offset = map.room_for(
      bytes, [&](const placement& each) { return std::ranges::count(staying, each.group) > 0; });
  if (!offset) return std::nullopt;
  std::vector<std::size_t> replaced;
  for (const auto& each : map.add(std::make_shared<placement>(placement{group, *offset, bytes}))) {
    replaced.push_back(each->group);
  }
  return replaced;
}

TEST(buffer_map, goes_round_and_steps_over_the_groups_that_stay) {
  using groups = std::vector<std::size_t>;
  buffer_map map(100);
  for (const std::size_t group : {0, 1, 2}) EXPECT_EQ(place(map, group, 30), groups{});
  EXPECT_EQ(place(map, 3, 40), (groups{0, 1}));
  EXPECT_EQ(map.find(1), nullptr);
  EXPECT_EQ(place(map, 4, 21, {2, 3}), std::nullopt);
  EXPECT_EQ(place(map, 4, 20, {2, 3}), groups{});
  EXPECT_EQ(place(map, 5, 10, {2, 3, 4}), groups{});
  EXPECT_EQ(map.find(5)->offset, 90U);
  EXPECT_EQ(place(map, 6, 50, {3}), (groups{4, 2}));
}

TEST(buffer_map, a_disowned_group_keeps_its_room_and_can_be_placed_again) {
  buffer_map map(100);
  place(map, 0, 50);
  map.disown(*map.find(0));
  EXPECT_EQ(map.find(0), nullptr);
  place(map, 0, 50);
  EXPECT_EQ(place(map, 1, 50), std::vector<std::size_t>{0});
  EXPECT_EQ(map.find(0)->offset, 50U);
}

}  // namespace
}  // namespace hostlink::test
