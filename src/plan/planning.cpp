#include "plan/planning.hpp"

#include <algorithm>
#include <utility>

#include "base/refuse.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

/// For a segment that no kernel may serve.
void check_without_kernel(const segment& each, int device) {
  const strided_layout& layout = *each.layout;
  const bool allowed = settings::get().kernels();
  const bool peers = between_devices(each.to, each.from);
  if (peers && allowed) return;  // A relay runs a kernel on each.
  const bool needs_kernel = layout.convert.changes_bytes() && (peers || !each.host_converts);
  for (const auto& [which, end] :
       {std::pair(side::dst, each.to), std::pair(side::src, each.from)}) {
    if (!allowed || end.kind != memory_kind::device || end.device == device) continue;
    if (!needs_kernel &&
        contiguous_bytes(layout, which) >= std::min(tuning::engine_run_bytes, layout.size()))
      continue;
    refuse(
        text("A strided or converted array on device {} cannot be copied in a stream of "
             "device {}. Use a stream of its own device, or make it contiguous first.",
             end.device, device));
  }
  if (needs_kernel) {
    refuse("Converting between two device arrays takes a kernel, and kernels are turned off.");
  }
}

}  // namespace

void plan(segment& each, const stream_enqueuer& device) {
  strided_layout& layout = *each.layout;
  const route_policy policy = device.policy_for(each.to, each.from);
  reorder(layout, choose_leader(each.to, each.from, layout, policy));
  each.dst = layout.dst.base;
  each.src = layout.src.base;
  const bool peers = between_devices(each.to, each.from);
  each.host_converts = peers ? layout.convert.dst_bytes > layout.convert.src_bytes
                             : converts_on_host(each.to, each.from, layout.convert, policy);
  each.bytes = layout.size() * unit_bytes(layout, each.packed_like());
  if (!policy.kernels) check_without_kernel(each, device.stream().device);
  if (layout.plain()) each.layout = nullptr;
}

route route_of(const segment& each, const stream_enqueuer& device, bool alone_and_blocking) {
  if (between_devices(each.to, each.from)) {
    // A graph cannot hold a lane, and without P2P the driver finds a way of its own.
    const bool connected = driver::get().connect_peers(each.to.device, each.from.device);
    return choose_peer_route(connected || device.captured(), each.layout.get(),
                             settings::get().kernels());
  }
  const route_policy policy = device.policy_for(each.to, each.from);
  if (policy.forced_route == route::relayed && each.to.kind == memory_kind::device &&
      each.from.kind == memory_kind::device) {
    return route::relayed;
  }
  if (each.layout) return choose_strided_route(each.to, each.from, *each.layout, policy);
  return choose_route(each.to, each.from, each.bytes, alone_and_blocking, policy);
}

}  // namespace hostlink::detail
