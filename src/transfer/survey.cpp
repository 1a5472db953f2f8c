#include "transfer/survey.hpp"

#include <algorithm>

#include "array/copy_loops.hpp"
#include "base/settings.hpp"
#include "base/waiting.hpp"
#include "memory/host_pages.hpp"
#include "transfer/store_trials.hpp"

namespace hostlink::detail {
namespace {

template <class Value>
void add_once(std::vector<Value>& values, const Value& value) {
  if (std::ranges::count(values, value) == 0) values.push_back(value);
}

void survey_devices(std::span<const segment> segments, bound_stream stream, plan_context& context) {
  // Each device has a stream 0 of its own, and whoever uses it expects the order of all concerned.
  const bool follows = is_default_stream(stream.handle) && !context.captured;
  for (const segment& each : segments) {
    for (const endpoint& end : {each.to, each.from}) {
      if (follows && end.kind == memory_kind::device && end.device != stream.device) {
        add_once(context.followed_devices, end.device);
      }
    }
    if (each.between_devices()) add_once(context.peers, {each.to.device, each.from.device});
  }
  std::erase_if(context.peers, [](std::pair<int, int> devices) {
    return !driver::get().connect_peers(devices.first, devices.second);
  });
}

/// Only the devices that a kernel may run on are asked. A list of contiguous segments has the copy
/// engine to fall back on, and asks when it is enqueued.
bool kernels_serve(std::span<const segment> segments, bound_stream stream, bool coherent) {
  driver& gpu = driver::get();
  if (coherent ? !gpu.may_launch(stream.device) : !settings::get().kernels()) return false;
  return std::ranges::all_of(segments, [&](const segment& each) {
    if (!each.layout || (each.to.on_host() && each.from.on_host())) return true;
    return each.between_devices()
               ? gpu.may_launch(each.to.device) && gpu.may_launch(each.from.device)
               : gpu.may_launch(stream.device);
  });
}

/// Neighbours count as one destination, so that many small arrays in one new block are found too.
std::vector<address_range> untouched_destinations(std::span<const segment> segments) {
  std::vector<address_range> found;
  address_range run;
  const auto end_run = [&] {
    if (run.size() >= tuning::min_untouched_bytes && looks_untouched(run)) found.push_back(run);
  };
  for (const segment& each : segments) {
    const address_range next = each.dense_pageable_dst();
    if (next.size() == 0) continue;
    // A gap of less than a page has no page of its own, which might not be mapped.
    if (next.begin - run.end >= page_bytes()) {
      end_run();
      run.begin = next.begin;
    }
    run.end = next.end;
  }
  end_run();
  std::ranges::sort(found, {}, &address_range::begin);
  return found;
}

}  // namespace

route_overrides& policy_overrides() {
  static route_overrides overrides;
  return overrides;
}

bound_stream stream_for(std::span<const segment> segments, stream_ref stream) {
  for (const segment& each : segments) {
    if (!each.from.on_host()) return driver::get().bind(stream, each.from.device);
    if (!each.to.on_host()) return driver::get().bind(stream, each.to.device);
  }
  return driver::get().bind(stream, std::max(segments[0].to.device, segments[0].from.device));
}

plan_context survey(std::span<const segment> segments, bound_stream stream, caller who) {
  driver& gpu = driver::get();
  const settings& now = settings::get();
  // With software coherence a kernel could reach pageable memory too, but by page faults, which are
  // several times slower than staging and take the pages away from the host.
  const bool coherent = gpu.traits(stream.device).paradigm == unified_memory::hardware_coherent;
  plan_context context{.device = stream.device,
                       .captured = gpu.capturing(stream),
                       .waits = who == caller::waits,
                       .policy = {kernels_serve(segments, stream, coherent), coherent,
                                  policy_overrides().forced_method},
                       .forced_route = policy_overrides().forced_route,
                       .workers = now.threads(),
                       .can_demote = can_demote(),
                       .demoted_sizes = store_trials::get().demoted_sizes(),
                       .untouched = untouched_destinations(segments),
                       .storage = now.gpudirect_storage()};
  const int devices = gpu.device_count();
  if (devices > 1) survey_devices(segments, stream, context);
  for (int device = 0; device < devices; ++device) {
    const auto from_file = [](const segment& each) { return each.from.file != nullptr; };
    if (gpu.traits(device).gpudirect_storage && std::ranges::any_of(segments, from_file)) {
      context.storage_devices.push_back(device);
    }
  }
  context.may_block = context.waits && !context.captured && segments.size() == 1;
  context.alone = context.may_block && now.has_one_cpu();
  if (context.may_block && check_scope::active()) {
    // Nothing interrupts the driver, so the copy must be over at once.
    context.may_block = context.known_idle = segments[0].bytes <= tuning::uninterruptible_bytes &&
                                             context.followed_devices.empty() && gpu.idle(stream);
  }
  return context;
}

}  // namespace hostlink::detail
