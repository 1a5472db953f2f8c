#include "streamer/group_source.hpp"

#include <algorithm>
#include <utility>

#include "array/geometry.hpp"
#include "base/text.hpp"
#include "row_cache/row_caching.hpp"
#include "store/codec_work.hpp"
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

/// Null unless the values are packed.
const stored_values* packed_under(const array_ref& values) {
  const stored_values* stored = stored_values::under(values);
  return stored != nullptr && stored->held().packed() ? stored : nullptr;
}

bool is_pinned_block(const array_ref& values) {
  if (const stored_values* stored = stored_values::under(values)) {
    return stored->memory() != nullptr && stored->memory()->kind() == memory_kind::pinned;
  }
  return values.is_row_major() && values.byte_order() == std::endian::native &&
         classify(values, "array").kind == memory_kind::pinned;
}

bool sent_by_cache(const streamed_array& each, const array_ref& room, bound_stream stream) {
  auto* into = static_cast<std::byte*>(const_cast<void*>(room.data()));
  return each.cached &&
         row_caching::of(each.cached->first).try_to_send_whole(each.cached->second, into, stream);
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
    is_cached_ = is_cached_ || each.cached;
  }
}

bool group_source::in_file() const {
  return std::ranges::any_of(arrays_, [](const streamed_array& each) {
    return each.stored && is_in_file(stored_state::of(*each.stored).current().array);
  });
}

bool group_source::has_packed_arrays() const {
  return std::ranges::any_of(arrays_, [](const streamed_array& each) {
    return each.stored && packed_under(stored_state::of(*each.stored).current().array) != nullptr;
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

void group_source::send(std::span<const delivery> groups, bound_stream stream) {
  std::vector<array_ref> held_dst;
  std::vector<array_ref> held_src;
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (const auto& [source, room] : groups) {
    const std::vector<array_ref> placed = source->arrays_at(room);
    for (std::size_t at = 0; at < placed.size(); ++at) {
      const streamed_array& each = source->arrays_[at];
      if (sent_by_cache(each, placed[at], stream)) continue;
      const array_ref from =
          each.stored ? stored_state::of(*each.stored).values_for(stream) : each.array;
      const bool held = each.stored && !is_in_file(from);
      (held ? held_dst : dst).push_back(placed[at]);
      (held ? held_src : src).push_back(held ? from : unwrapped(from));
    }
  }
  if (!held_dst.empty())
    restoring(held_dst, held_src, stream.ref()).run(stream.ref(), caller::goes_on);
  if (!dst.empty()) upload(make_batch(dst, src), stream);
}

std::vector<array_ref> group_source::values_for_graph(std::size_t number) const {
  std::vector<array_ref> values;
  for (const streamed_array& each : arrays_) {
    auto now = each.stored ? stored_state::of(*each.stored).current()
                           : stored_state::current_values{each.array, {}};
    if (now.array.size() > 0 && !is_pinned_block(now.array)) {
      throw error(errc::capturing,
                  text("A graph can stream only from pinned memory with no gaps, and group {} is "
                       "in a file or in other memory. Hold the arrays in pinned memory, within the "
                       "pinned limit, or run this work without capturing it.",
                       number));
    }
    now.arriving.wait();
    values.push_back(std::move(now.array));
  }
  return values;
}

void group_source::capture(std::span<const array_ref> values, std::byte* room, bound_stream stream,
                           const std::shared_ptr<workspace>& space) const {
  const std::vector<array_ref> placed = arrays_at(room);
  table_list tables;
  stream_enqueuer enqueuer(stream, {}, true, tables);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const array_ref& from = values[at];
    if (from.size() == 0) continue;
    if (const stored_values* packed = packed_under(from)) {
      const auto schedule = std::make_shared<block_schedule>(side::src);
      schedule->add(placed[at], {memory_kind::device, stream.device}, packed->held(), from, 0);
      unpacking_work(schedule, space)
          ->enqueue(enqueuer, 0, {packed->block(0), packed->held().bytes}, packed->memory()->end());
    } else {
      driver::get().copy(stream, const_cast<void*>(placed[at].data()), unwrapped(from).data(),
                         from.size_bytes());
    }
  }
}

}  // namespace hostlink::detail
