#include "plan/route.hpp"

#include <algorithm>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

/// The end in whose order the units should be packed.
side choose_leader(endpoint dst, endpoint src, const strided_layout& layout,
                   const method_policy& policy) {
  // A file leads, so that it is read in order.
  if (src.file != nullptr) return side::src;
  const std::optional<side> host = host_side(dst, src);
  if (!host) return side::dst;
  // The device's end does otherwise, so that the copy engine serves it wherever it has no gaps. But
  // a kernel reorders far faster than the host.
  const side device = *host == side::dst ? side::src : side::dst;
  if (!policy.kernels || layout.size() < tuning::kernel_transpose_units) return device;
  const auto host_run_under = [&](side leader) {
    strided_layout ordered = layout;
    reorder(ordered, leader);
    return contiguous_bytes(ordered, *host);
  };
  return host_run_under(device) < cache_line_bytes && host_run_under(*host) >= cache_line_bytes
             ? *host
             : device;
}

/// For a segment with an end that no kernel in the plan's stream can reach.
void check_out_of_reach(const segment& each, const plan_context& context) {
  const strided_layout& layout = *each.layout;
  if (each.between_devices()) return;  // A relay runs a kernel on each.
  const bool needs_kernel = layout.convert.changes_bytes() && !each.host_converts;
  for (const auto& [which, end] :
       {std::pair(side::dst, each.to), std::pair(side::src, each.from)}) {
    if (end.kind != memory_kind::device || end.device == context.device) continue;
    if (!needs_kernel &&
        contiguous_bytes(layout, which) >= std::min(tuning::engine_run_bytes, layout.size()))
      continue;
    refuse(
        text("A strided or converted array on device {} cannot be copied in a stream of "
             "device {}. Use a stream of its own device, or make it contiguous first.",
             end.device, context.device));
  }
}

bool suits_storage(const segment& each, const plan_context& context) {
  if (each.layout || each.to.kind != memory_kind::device || !each.from.file->opened()) return false;
  if (each.from.file->has_checksums()) return false;
  if (context.storage != storage_mode::automatic) return context.storage == storage_mode::on;
  return std::ranges::count(context.storage_devices, each.to.device) > 0 &&
         each.bytes >= tuning::min_storage_bytes &&
         each.from.file->reads_directly(array_file::offset_of(each.src) + (each.bytes / 2));
}

// No kernel touches a peer's memory: P2P does not cover that of pools or the virtual memory API.
bool needs_relay(const segment& each, const plan_context& context) {
  if (!each.between_devices()) {
    return context.forced_route == route::relayed && each.to.kind == memory_kind::device &&
           each.from.kind == memory_kind::device;
  }
  // A graph cannot hold a lane, and without P2P the driver finds a way of its own.
  const bool connected =
      context.captured ||
      std::ranges::count(context.peers, std::pair(each.to.device, each.from.device)) > 0;
  return !connected ||
         (each.layout &&
          choose_method(*each.layout, true, {.kernels = context.policy.kernels}) == method::kernel);
}

/// Whether the device reaches a strided pinned end faster than the host would pack it.
bool outruns_packing(const strided_layout& layout, side host, const method_policy& policy) {
  if (is_packed(layout, host)) return true;
  if (layout.convert.changes_bytes()) return false;
  if (choose_method(layout, true, policy) == method::kernel) {
    // Narrow words and short runs each cost the link a request of their own.
    return common_alignment({layout}) >= tuning::mover_min_word_bytes &&
           contiguous_bytes(layout, host) >= tuning::mover_min_run_bytes;
  }
  // Packing on the host helps the copy engine only where the device's end has longer runs.
  const side device = host == side::dst ? side::src : side::dst;
  const std::size_t enough =
      has_pitched_rows(layout) ? tuning::pitched_run_bytes : tuning::engine_run_bytes;
  return std::cmp_greater_equal(layout.run, std::min(enough, contiguous_bytes(layout, device)));
}

bool needs_workers(const segment& each, const plan_context& context) {
  if (!each.to.on_host() && !each.from.on_host()) return false;
  // Between two host ends the driver blocks the caller, even if both are pinned.
  const std::optional<side> host = host_side(each.to, each.from);
  if (!host) return true;
  if (!each.layout && !each.has_pageable_end()) return false;
  const method_policy policy = context.policy.between(each.to, each.from, context.device);
  if (each.has_pageable_end()) return !policy.coherent;
  if (each.host_converts) return true;
  if (context.forced_route == route::direct || context.forced_route == route::staged) {
    return context.forced_route == route::staged;
  }
  return !outruns_packing(*each.layout, *host, policy);
}

/// Whether a blocking copy of contiguous bytes is quickest with no lane and no event.
bool suits_inline(const segment& each) {
  if (each.to.on_host() && each.from.on_host()) return each.bytes <= tuning::inline_host_bytes;
  return !each.has_pageable_end() ||
         each.bytes <=
             (each.to.on_host() ? tuning::driver_download_bytes : tuning::driver_upload_bytes);
}

}  // namespace

bool converts_on_host(endpoint dst, endpoint src, const conversion& how,
                      const method_policy& policy) {
  if (!how.changes_bytes() || policy.coherent || (!dst.on_host() && !src.on_host())) return false;
  if (!policy.kernels || (dst.on_host() && src.on_host())) return true;
  return src.on_host() ? how.dst_bytes <= how.src_bytes : how.src_bytes <= how.dst_bytes;
}

void arrange(segment& each, const plan_context& context) {
  strided_layout& layout = *each.layout;
  const method_policy policy = context.policy.between(each.to, each.from, context.device);
  reorder(layout, choose_leader(each.to, each.from, layout, policy));
  each.dst = layout.dst.base;
  each.src = layout.src.base;
  each.host_converts = each.between_devices()
                           ? layout.convert.dst_bytes > layout.convert.src_bytes
                           : converts_on_host(each.to, each.from, layout.convert, policy);
  each.bytes = layout.size() * unit_bytes(layout, each.packed_like());
  if (context.policy.kernels && !policy.kernels) check_out_of_reach(each, context);
  if (layout.plain()) each.layout = nullptr;
}

route route_of(const segment& each, const plan_context& context) {
  if (each.file() != nullptr) return suits_storage(each, context) ? route::storage : route::staged;
  if (!context.policy.kernels && each.layout && each.layout->convert.changes_bytes() &&
      !each.to.on_host() && !each.from.on_host()) {
    return route::through_host;
  }
  if (needs_relay(each, context)) {
    if (context.relays) return route::relayed;
    if (!each.layout || !each.layout->convert.changes_bytes()) return route::direct;
    throw error(errc::out_of_pinned_memory,
                "Converting from one device to another takes host pinned memory, and none could "
                "be had. Raise HOSTLINK_PINNED_LIMIT, or convert on one device first.");
  }
  const bool within_host = each.to.on_host() && each.from.on_host();
  if (context.may_block && !each.layout && suits_inline(each)) {
    return within_host ? route::inline_host : route::inline_driver;
  }
  if (!needs_workers(each, context)) return route::direct;
  // One core drains the driver's small buffers, which stay in the cache, faster than a lane's ring.
  // New memory is still faulted in faster here.
  if (context.alone && !context.forced_route && !each.layout && each.way() == direction::download &&
      context.untouched.empty()) {
    return route::inline_driver;
  }
  const bool packs_inline = context.may_block && each.layout && !context.forced_route &&
                            each.bytes <= tuning::inline_packed_bytes &&
                            (within_host || each.plain_on_device());
  return packs_inline ? route::inline_packed : route::staged;
}

}  // namespace hostlink::detail
