#include "array/overlap.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <list>
#include <utility>
#include <vector>

namespace hostlink::detail {
namespace {

/// The array's hull as an offset from `data()` and a size, leaving out every axis whose stride is
/// a multiple of `period`, if that is not 0.
std::pair<std::int64_t, std::int64_t> reach_of(const array_ref& array, std::int64_t period = 0) {
  std::int64_t low = 0;
  auto high = static_cast<std::int64_t>(size_of(array.type()));
  for (std::size_t axis = 0; axis < array.shape().size(); ++axis) {
    const std::int64_t stride = array.strides()[axis];
    if (period != 0 && stride % period == 0) continue;
    (stride < 0 ? low : high) += stride * (array.shape()[axis] - 1);
  }
  return {low, high - low};
}

/// Whether, in every `period` bytes, each array keeps to a part of its own.
bool apart_within(std::int64_t period, const array_ref& a, const array_ref& b) {
  const auto [a_low, a_size] = reach_of(a, period);
  const auto [b_low, b_size] = reach_of(b, period);
  const auto distance =
      static_cast<std::int64_t>((address_of(b.data()) + b_low) - (address_of(a.data()) + a_low));
  const std::int64_t phase = ((distance % period) + period) % period;
  return a_size <= phase && b_size <= period - phase;
}

struct suspect {
  const array_ref* array;
  std::size_t index;
  address_range place{};  ///< In memory, or within a period.
};

/// Places each array within every `period` bytes from `origin`, or with no period in memory, and
/// sorts them by that.
void place_within(std::span<suspect> group, std::int64_t period, std::uintptr_t origin) {
  for (suspect& each : group) {
    const auto [low, size] = reach_of(*each.array, period);
    auto begin = static_cast<std::int64_t>(address_of(each.array->data()) + low - origin);
    if (period != 0) begin = ((begin % period) + period) % period;
    const bool wraps = period != 0 && size > period - begin;
    each.place.begin = wraps ? 0 : begin;
    each.place.end = wraps ? period : each.place.begin + size;
  }
  std::ranges::sort(group, {}, [](const suspect& each) { return each.place.begin; });
}

void compare_in_pairs(std::span<suspect> group, const std::function<bool(std::size_t)>& written,
                      const std::function<void(std::size_t, std::size_t)>& visit) {
  place_within(group, 0, 0);
  for (auto a = group.begin(); a != group.end(); ++a) {
    for (auto b = a + 1; b != group.end() && b->place.begin < a->place.end; ++b) {
      if ((written(a->index) || written(b->index)) && may_overlap(*a->array, *b->array)) {
        visit(std::min(a->index, b->index), std::max(a->index, b->index));
      }
    }
  }
}

/// Joins each array to the groups of those before it that it meets. Usually a group's last member
/// decides, so that many views of the same bytes take linear time.
void join_into_groups(std::span<suspect> some, index_groups& found) {
  place_within(some, 0, 0);
  struct group {
    std::vector<std::size_t> members;
    /// Those that reach far enough to meet later arrays.
    std::vector<const suspect*> reaching;
  };
  std::list<group> open;
  const auto close = [&](group& done) {
    std::ranges::sort(done.members);
    if (done.members.size() > 1) found.push_back(std::move(done.members));
  };
  for (const suspect& next : some) {
    group joined{{next.index}, {}};
    for (auto each = open.begin(); each != open.end();) {
      auto& reaching = each->reaching;
      while (!reaching.empty() && reaching.back()->place.end <= next.place.begin) {
        reaching.pop_back();
      }
      const auto meets = [&](const suspect* other) {
        return may_overlap(*other->array, *next.array);
      };
      if (reaching.empty()) {
        close(*each);
      } else if (std::ranges::any_of(reaching.rbegin(), reaching.rend(), meets)) {
        if (each->members.size() >= joined.members.size()) std::swap(*each, joined);
        std::ranges::copy(each->members, std::back_inserter(joined.members));
        std::ranges::copy(each->reaching, std::back_inserter(joined.reaching));
      } else {
        ++each;
        continue;
      }
      each = open.erase(each);
    }
    joined.reaching.push_back(&next);
    open.push_back(std::move(joined));
  }
  std::ranges::for_each(open, close);
}

std::vector<suspect> suspects_among(std::span<const array_ref* const> arrays) {
  std::vector<suspect> all;
  all.reserve(arrays.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (arrays[index] != nullptr) all.push_back({arrays[index], index});
  }
  return all;
}

/// Splits arrays into groups that cannot meet: by their places in memory, and then by those within
/// each stride of a group's first array, the longest first. What is left goes to `compare`.
// NOLINTNEXTLINE(misc-no-recursion): the period falls at each level.
void search(std::span<suspect> all, std::int64_t period, std::uintptr_t origin,
            const std::function<bool(std::size_t)>& written,
            const std::function<void(std::span<suspect>)>& compare) {
  place_within(all, period, origin);
  for (auto first = all.begin(), last = first; first != all.end(); first = last) {
    for (std::uintptr_t end = first->place.end; last != all.end() && last->place.begin < end;) {
      end = std::max(end, (last++)->place.end);
    }
    const std::span group(first, last);
    if (group.size() == 1 || std::ranges::none_of(group, written, &suspect::index)) continue;
    std::int64_t shorter = 0;
    for (const std::int64_t stride : first->array->strides()) {
      if (period == 0 || std::abs(stride) < period) shorter = std::max(shorter, std::abs(stride));
    }
    shorter != 0 ? search(group, shorter, addresses_of(*first->array).begin, written, compare)
                 : compare(group);
  }
}

}  // namespace

std::span<const std::byte> hull_of(const array_ref& array) {
  const auto [low, size] = reach_of(array);
  return {static_cast<const std::byte*>(array.data()) + low, static_cast<std::size_t>(size)};
}

bool may_overlap_itself(const array_ref& array) {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t axis = 0; axis < array.shape().size(); ++axis) {
    const std::int64_t extent = array.shape()[axis];
    if (extent > 1) steps.emplace_back(std::abs(array.strides()[axis]), extent);
  }
  std::ranges::sort(steps);
  auto covered = static_cast<std::int64_t>(size_of(array.type()));
  for (const auto& [stride, extent] : steps) {
    if (stride < covered) return true;
    covered += stride * (extent - 1);
  }
  return false;
}

bool may_overlap(const array_ref& a, const array_ref& b) {
  if (!addresses_of(a).overlaps(addresses_of(b))) return false;
  const auto separates = [&](std::int64_t stride) {
    return stride != 0 && apart_within(std::abs(stride), a, b);
  };
  return std::ranges::none_of(a.strides(), separates) &&
         std::ranges::none_of(b.strides(), separates);
}

void for_each_overlap(std::span<const array_ref* const> arrays,
                      const std::function<bool(std::size_t)>& written,
                      const std::function<void(std::size_t, std::size_t)>& visit) {
  std::vector<suspect> all = suspects_among(arrays);
  search(all, 0, 0, written,
         [&](std::span<suspect> some) { compare_in_pairs(some, written, visit); });
}

index_groups overlap_groups(std::span<const array_ref* const> arrays) {
  std::vector<suspect> all = suspects_among(arrays);
  index_groups found;
  search(
      all, 0, 0, [](std::size_t) { return true; },
      [&](std::span<suspect> some) { join_into_groups(some, found); });
  return found;
}

}  // namespace hostlink::detail
