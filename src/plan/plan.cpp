#include "plan/plan.hpp"

#include <hostlink/error.hpp>

#include <array>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "plan/file_copy.hpp"
#include "plan/new_pages.hpp"
#include "plan/route.hpp"
#include "plan/segment_copy.hpp"
#include "plan/slot_moves.hpp"

namespace hostlink::detail {
namespace {

/// What the segments of one leg share.
struct leg_key {
  route path = route::direct;
  direction way = direction::upload;
  work_kind kind = work_kind::memory;
  std::pair<int, int> devices{};

  auto operator<=>(const leg_key&) const = default;
};

leg_key key_of(const segment& each, const plan_context& context) {
  const route path = route_of(each, context);
  if (path == route::direct) return {};
  if (context.captured) {
    throw error(errc::capturing,
                text("A copy from {} to {} memory needs hostlink's threads, which a CUDA graph "
                     "cannot replay. Capture contiguous copies between a pinned_buffer and the "
                     "device.",
                     to_string(each.from.kind), to_string(each.to.kind)));
  }
  if (path == route::relayed) return {.path = path, .devices = {each.to.device, each.from.device}};
  return {path, each.way(), each.file() != nullptr ? work_kind::file : work_kind::memory};
}

leg make_leg(const leg_key& key, segment_list list, std::size_t bytes,
             const plan_context& context) {
  const auto segments = std::make_shared<segment_list>(std::move(list));
  leg made{key.path, segments, bytes, {key.way, key.kind}};
  staged_work& work = made.work;
  if (key.path == route::relayed) work.bytes = pack(*segments);
  if (key.path != route::staged || key.kind == work_kind::file) {
    made.untouched = untouched_among(*segments, context.untouched);
  }
  if (key.path != route::staged) return made;
  if (key.kind == work_kind::file) {
    const auto files = std::make_shared<file_copy>(key.way, *segments, context);
    work.bytes = files->packed_bytes();
    work.host = files;
  } else {
    work.bytes = pack(*segments);
    work.host = std::make_shared<segment_copy>(key.way, segments, work.bytes, context);
    fault_in_as_it_goes(made, context.untouched);
  }
  if (key.way != direction::host_to_host) {
    work.device = std::make_shared<slot_moves>(key.way, segments);
  }
  return made;
}

}  // namespace

std::vector<leg> legs_for(segment_list segments, const plan_context& context) {
  if (segments.empty()) return {};
  // As a rule all go the way of the first, and those stay where they are.
  const leg_key usual = key_of(segments.front(), context);
  std::size_t usual_bytes = 0;
  std::map<leg_key, std::pair<segment_list, std::size_t>> groups;
  std::erase_if(segments, [&](const segment& each) {
    const leg_key key = key_of(each, context);
    (key == usual ? usual_bytes : groups[key].second) += each.bytes;
    if (key != usual) groups[key].first.push_back(each);
    return key != usual;
  });
  groups[usual] = {std::move(segments), usual_bytes};
  std::vector<leg> legs;
  legs.reserve(groups.size());
  for (auto& [key, group] : groups) {
    legs.push_back(make_leg(key, std::move(group.first), group.second, context));
  }
  return legs;
}

transfer_plan plan_transfer(batch work, const plan_context& context) {
  transfer_plan plan{.context = context, .held = std::move(work.held)};
  if (work.alike_bytes) {
    const leg_key key = key_of(work.segments.front(), context);
    plan.legs.push_back(make_leg(key, std::move(work.segments), *work.alike_bytes, context));
    return plan;
  }
  for (segment& each : work.segments) {
    if (!each.layout) continue;
    if (each.layout->convert.can_fail()) plan.may_overflow = each.layout->convert;
    arrange(each, context);
  }
  plan.legs = legs_for(std::move(work.segments), context);
  return plan;
}

leg leg_for_device_work(segment_list segments, const plan_context& context) {
  std::size_t bytes = 0;
  for (segment& each : segments) each.offset = std::exchange(bytes, bytes + each.bytes);
  const auto list = std::make_shared<segment_list>(std::move(segments));
  // The copy engine moves these bytes, even where a kernel could reach pageable memory.
  const plan_context by_engine{.device = context.device};
  leg made{route_of(list->front(), by_engine),
           list,
           bytes,
           {list->front().way(), work_kind::memory, bytes}};
  if (made.path == route::staged) {
    made.work.host = std::make_shared<segment_copy>(made.work.way, list, bytes, context);
    fault_in_as_it_goes(made, context.untouched);
  }
  return made;
}

std::size_t transfer_plan::file_bytes() const {
  std::size_t total = 0;
  for (const leg& each : legs) total += each.has_file() ? each.bytes : 0;
  return total;
}

std::string plan_text(const transfer_plan& plan) {
  constexpr std::array routes{"inline by the driver",
                              "inline on the host",
                              "inline and packed",
                              "direct",
                              "relayed",
                              "through the host",
                              "GPUDirect Storage",
                              "staged"};
  constexpr std::array ways{" upload", " download", " within the host"};
  std::string lines;
  for (const leg& each : plan.legs) {
    const bool staged = each.path == route::staged;
    lines += text("{}{}{}: {} in {}\n", routes.at(static_cast<std::size_t>(each.path)),
                  staged ? ways.at(static_cast<std::size_t>(each.work.way)) : "",
                  staged && each.has_file() ? " with a file" : "", size_text(each.bytes),
                  each.segments->size());
  }
  return lines;
}

}  // namespace hostlink::detail
