#include "io/shared_views.hpp"

#include <hostlink/copy.hpp>

#include <algorithm>
#include <cstring>
#include <map>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "memory/array_memory.hpp"
#include "plan/batch.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

/// `array` without the repeats along each axis on which `like` is broadcast.
array_ref without_repeats(array_ref array, const array_ref& like) {
  for (std::size_t axis = 0; axis < like.shape().size(); ++axis) {
    if (like.strides()[axis] == 0 && like.shape()[axis] > 1) array = array.slice(axis, 0, 1);
  }
  return array;
}

/// Host memory that stands in for the ranges that some arrays lie in.
class shadow_memory {
 public:
  explicit shadow_memory(std::vector<address_range> ranges) {
    std::ranges::sort(ranges, {}, &address_range::begin);
    for (std::size_t next = 0; next < ranges.size();) {
      address_range joined = ranges[next];
      for (++next; next < ranges.size() && ranges[next].begin < joined.end; ++next) {
        joined.end = std::max(joined.end, ranges[next].end);
      }
      blocks_[joined.begin] = new_host_array(joined.size());
    }
  }

  [[nodiscard]] array_ref in_place_of(const array_ref& array) const {
    const auto& [begin, block] = *std::prev(blocks_.upper_bound(address_of(array.data())));
    return {static_cast<void*>(block.get() + (address_of(array.data()) - begin)),
            array.type(),
            {array.shape().begin(), array.shape().end()},
            {{array.strides().begin(), array.strides().end()}, array.byte_order()}};
  }

 private:
  std::map<std::uintptr_t, std::shared_ptr<std::byte>> blocks_;
};

/// For each destination that shares bytes with itself or with others, its place in their group.
using meetings = std::map<std::size_t, std::size_t>;

meetings meetings_among(const named_pairs& all) {
  meetings met;
  std::vector<const array_ref*> arrays;
  for (const array_ref& each : all.dst) {
    if (each.size() > 0 && !each.is_row_major() && may_overlap_itself(each)) met[arrays.size()];
    arrays.push_back(each.size() > 0 && !each.in_file() ? &each : nullptr);
  }
  for (const std::vector<std::size_t>& group : overlap_groups(arrays)) {
    for (std::size_t place = 0; place < group.size(); ++place) met[group[place]] = place;
  }
  return met;
}

/// Plays the load in host memory, and then looks whether every array has its entry's values.
void check_agreement(const named_pairs& all, const meetings& met, const std::filesystem::path& path,
                     const load_options& options) {
  const auto move = [&](const array_ref& to, const array_ref& from, std::size_t index) {
    run(make_batch({&to, 1}, {&from, 1}, {options.convert, {&all.names[index], 1}}),
        options.stream);
  };
  const auto packed = [&](const array_ref& from, std::size_t index) {
    const array_ref& like = all.dst[index];
    host_array result(new_host_array(like.size_bytes()), like.type(),
                      {like.shape().begin(), like.shape().end()});
    move(result, from, index);
    return result;
  };
  std::vector<address_range> ranges;
  for (const auto& each : met) ranges.push_back(addresses_of(all.dst[each.first]));
  const shadow_memory shadow(std::move(ranges));
  for (const auto& [index, place] : met) {
    const array_ref& dst = all.dst[index];
    const host_array values = packed(all.src[index], index);
    move(without_repeats(shadow.in_place_of(dst), dst), without_repeats(values, dst), index);
  }
  for (const auto& [index, place] : met) {
    const host_array wanted = packed(all.src[index], index);
    const host_array left = packed(shadow.in_place_of(all.dst[index]), index);
    if (std::memcmp(wanted.data(), left.data(), wanted.size_bytes()) == 0) continue;
    std::vector<std::string> names;
    for (const auto& [other, unused] : met) {
      if (other != index && may_overlap(all.dst[other], all.dst[index])) {
        names.push_back(all.names[other]);
      }
    }
    refuse(text(
        "{}: In memory, the destination of {} overlaps {}, and the file's values differ there. "
        "Give each its own memory.",
        path.native(), excerpt(all.names[index]), names.empty() ? "itself" : some_of(names)));
  }
}

}  // namespace

std::vector<named_pairs> apart_from_one_another(named_pairs all, const std::filesystem::path& path,
                                                const load_options& options) {
  const meetings met = meetings_among(all);
  std::vector<named_pairs> rounds(1);
  if (met.empty()) {
    rounds.front() = std::move(all);
    return rounds;
  }
  check_agreement(all, met, path, options);
  for (std::size_t index = 0; index < all.dst.size(); ++index) {
    const std::size_t round = met.contains(index) ? met.at(index) : 0;
    if (round == rounds.size()) rounds.emplace_back();
    const array_ref& dst = all.dst[index];
    const auto once = [&](const array_ref& array) {
      return met.contains(index) ? without_repeats(array, dst) : array;
    };
    rounds[round].add(once(dst), once(all.src[index]), all.names[index]);
  }
  return rounds;
}

}  // namespace hostlink::detail
