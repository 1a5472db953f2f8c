#include "array/overlap.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

/// The groups that the pairs of `for_each_overlap` make.
detail::index_groups groups_from_pairs(std::span<const array_ref* const> arrays) {
  std::vector<std::size_t> label(arrays.size());
  std::iota(label.begin(), label.end(), 0);
  detail::for_each_overlap(
      arrays, [](std::size_t) { return true; },
      [&](std::size_t a, std::size_t b) {
        std::ranges::replace(label, std::size_t{label[a]}, std::size_t{label[b]});
      });
  detail::index_groups groups(arrays.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) groups[label[index]].push_back(index);
  std::erase_if(groups, [](const auto& each) { return each.size() < 2; });
  return groups;
}

TEST(overlap_groups, join_the_arrays_that_meet_directly_or_through_others) {
  constexpr std::int64_t side = 40;
  std::vector<float> memory(side * side);
  const array_ref matrix(memory.data(), {side, side});
  std::mt19937 random(1);
  std::size_t met = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<array_ref> views(1 + (random() % 40), matrix);
    std::vector<const array_ref*> arrays;
    for (array_ref& each : views) {
      for (const std::size_t axis : {0, 1}) {
        const auto first = static_cast<std::int64_t>(random() % side);
        const auto count = static_cast<std::int64_t>(1 + (random() % 9));
        each = each.slice(axis, first, std::min(side, first + count));
      }
      arrays.push_back(&each);
    }
    detail::index_groups found = detail::overlap_groups(arrays);
    detail::index_groups expected = groups_from_pairs(arrays);
    std::ranges::sort(found);
    std::ranges::sort(expected);
    ASSERT_EQ(found, expected);
    met += found.size();
  }
  EXPECT_GT(met, 300U);
}

}  // namespace
}  // namespace hostlink::test
