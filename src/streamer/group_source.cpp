#include "streamer/group_source.hpp"

#include <algorithm>
#include <utility>

#include "array/geometry.hpp"
#include "store/restoring.hpp"
#include "store/stored_state.hpp"
#include "store/stored_values.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

std::size_t room_for(const streamed_array& each) {
  return round_up(each.array.size_bytes(), streamed_alignment);
}

bool is_in_file(const array_ref& values) {
  return stored_values::under(values)->memory() == nullptr;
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
  for (streamed_array& each : arrays_) {
    if (each.array.in_file()) each = stored_array(each.array);
    if (!each.stored && each.array.size() > 0) classify(each.array, "array");
    bytes_ += room_for(each);
  }
}

bool group_source::in_file() const {
  return std::ranges::any_of(arrays_, [](const streamed_array& each) {
    return each.stored && is_in_file(stored_state::of(*each.stored).current().array);
  });
}

bool group_source::borrows() const {
  return std::ranges::any_of(arrays_, [](const streamed_array& each) { return !each.stored; });
}

std::uint64_t group_source::version() const {
  std::uint64_t sum = 0;
  for (const streamed_array& each : arrays_) {
    if (each.stored) sum += stored_state::of(*each.stored).version();
  }
  return sum;
}

std::vector<array_ref> group_source::arrays_at(std::byte* room) const {
  std::vector<array_ref> placed;
  placed.reserve(arrays_.size());
  for (const streamed_array& each : arrays_) {
    placed.push_back(
        laid_at(room, each.stored ? each.array : converted_form(each.array, std::nullopt)));
    room += room_for(each);
  }
  return placed;
}

void group_source::send(std::byte* room, bound_stream stream) const {
  const std::vector<array_ref> placed = arrays_at(room);
  std::vector<array_ref> held_dst;
  std::vector<array_ref> held_src;
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (std::size_t at = 0; at < arrays_.size(); ++at) {
    const streamed_array& each = arrays_[at];
    const array_ref from =
        each.stored ? stored_state::of(*each.stored).values_for(stream) : each.array;
    const bool held = each.stored && !is_in_file(from);
    (held ? held_dst : dst).push_back(placed[at]);
    (held ? held_src : src).push_back(held ? from : unwrapped(from));
  }
  if (!held_dst.empty())
    restoring(held_dst, held_src, stream.ref()).run(stream.ref(), caller::goes_on);
  if (!dst.empty()) upload(make_batch(dst, src), stream);
}

}  // namespace hostlink::detail
