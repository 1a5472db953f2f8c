#include "streamer/group_source.hpp"

#include <algorithm>
#include <utility>

#include "array/geometry.hpp"
#include "store/contents.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

std::size_t room_for(const streamed_array& each) {
  return round_up(each.array.size_bytes(), streamed_alignment);
}

void upload(batch work, bound_stream stream) {
  if (work.segments.empty()) return;
  const plan_context context = survey(work.sample(), stream, caller::goes_on);
  transfer_plan plan = plan_transfer(std::move(work), context);
  // More busy threads than CPUs would hold up those that enqueue copies and kernels.
  for (leg& each : plan.legs) each.work.reading_callers = tuning::file_streams;
  submit(plan, stream);
}

}  // namespace

group_source::group_source(array_group arrays) : arrays_(std::move(arrays)) {
  for (const streamed_array& each : arrays_) {
    if (!each.held && each.array.size() > 0) classify(each.array, "array");
    bytes_ += room_for(each);
  }
}

bool group_source::in_file() const {
  return std::ranges::any_of(arrays_,
                             [](const streamed_array& each) { return each.array.in_file(); });
}

bool group_source::borrows() const {
  return std::ranges::any_of(
      arrays_, [](const streamed_array& each) { return !each.held && !each.array.in_file(); });
}

std::vector<array_ref> group_source::arrays_at(std::byte* room) const {
  std::vector<array_ref> placed;
  placed.reserve(arrays_.size());
  for (const streamed_array& each : arrays_) {
    const held_array laid{each.held ? each.array : converted_form(each.array, std::nullopt)};
    placed.push_back(laid.at(room));
    room += room_for(each);
  }
  return placed;
}

void group_source::send(std::byte* room, bound_stream stream) const {
  const std::vector<array_ref> placed = arrays_at(room);
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (std::size_t first = 0, end = 0; first < arrays_.size(); first = end) {
    const std::optional<stash>& held = arrays_[first].held;
    restore_options options{.indices = std::vector<std::size_t>(), .stream = stream.ref()};
    for (end = first; end < arrays_.size() && arrays_[end].held == held; ++end) {
      if (held) {
        options.indices->push_back(arrays_[end].index);
      } else {
        dst.push_back(placed[end]);
        src.push_back(arrays_[end].array);
      }
    }
    if (held) held->restore_async(std::span(placed).subspan(first, end - first), options);
  }
  if (!dst.empty()) upload(make_batch(dst, src), stream);
}

}  // namespace hostlink::detail
