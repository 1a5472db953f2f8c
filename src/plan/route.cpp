#include "plan/route.hpp"

#include <limits>
#include <utility>

namespace hostlink::detail {
namespace {

/// Whether the innermost dimension is a matrix that the copy engine takes.
bool has_pitched_rows(const strided_layout& layout) {
  const int inner = layout.dims - 1;
  const auto pitched = [&](const strided_layout::end& end) {
    return end.strides[inner] >= layout.run && end.strides[inner] < std::numeric_limits<int>::max();
  };
  return inner >= 0 && inner != layout.indexed_dim && pitched(layout.dst) && pitched(layout.src);
}

}  // namespace

route_policy& policy_overrides() {
  static route_policy overrides;
  return overrides;
}

side choose_leader(endpoint dst, endpoint src, const strided_layout& layout,
                   const route_policy& policy) {
  // A file leads, so that it is read in order.
  if (dst.file != nullptr || src.file != nullptr)
    return dst.file != nullptr ? side::dst : side::src;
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

bool converts_on_host(endpoint dst, endpoint src, const conversion& how,
                      const route_policy& policy) {
  if (!how.changes_bytes() || policy.coherent || (!dst.on_host() && !src.on_host())) return false;
  if (!policy.kernels || (dst.on_host() && src.on_host())) return true;
  return src.on_host() ? how.dst_bytes <= how.src_bytes : how.src_bytes <= how.dst_bytes;
}

route choose_strided_route(endpoint dst, endpoint src, const strided_layout& layout,
                           const route_policy& policy) {
  if (policy.coherent || (!dst.on_host() && !src.on_host())) return route::direct;
  const std::optional<side> host = host_side(dst, src);
  if (!host || (dst.on_host() ? dst : src).kind != memory_kind::pinned ||
      converts_on_host(dst, src, layout.convert, policy)) {
    return route::staged;
  }
  if (policy.forced_route && policy.forced_route != route::relayed) return *policy.forced_route;
  if (is_packed(layout, *host)) return route::direct;
  if (layout.convert.changes_bytes()) return route::staged;

  bool direct = false;
  if (choose_method(layout, true, policy) == method::kernel) {
    // Narrow words and short runs each cost the link a request of their own.
    direct = common_alignment({layout}) >= tuning::mover_min_word_bytes &&
             contiguous_bytes(layout, *host) >= tuning::mover_min_run_bytes;
  } else {
    // Packing on the host helps the copy engine only where the device's end has longer runs.
    const side device = *host == side::dst ? side::src : side::dst;
    const std::size_t enough =
        has_pitched_rows(layout) ? tuning::pitched_run_bytes : tuning::engine_run_bytes;
    direct = std::cmp_greater_equal(layout.run, std::min(enough, contiguous_bytes(layout, device)));
  }
  return direct ? route::direct : route::staged;
}

// No kernel touches a peer's memory: P2P does not cover that of pools or the virtual memory API.
route choose_peer_route(bool connected, const strided_layout* layout, bool kernels) {
  const bool engine_serves =
      layout == nullptr || choose_method(*layout, true, {.kernels = kernels}) != method::kernel;
  return connected && engine_serves ? route::direct : route::relayed;
}

method choose_method(const strided_layout& layout, bool over_link, const route_policy& policy) {
  if (layout.convert.changes_bytes() || policy.coherent) return method::kernel;
  const bool pitched = has_pitched_rows(layout);
  const method engine = pitched ? method::rows : method::copies;
  if (layout.dims == 0 || policy.forced_method == method::copies) return method::copies;
  if (!policy.kernels || policy.forced_method == method::rows) return engine;
  if (!over_link || policy.forced_method == method::kernel) return method::kernel;
  const auto run = static_cast<std::size_t>(layout.run);
  const std::size_t call_bytes = run * (pitched ? layout.extents[layout.dims - 1] : 1);
  const bool engine_keeps_up =
      call_bytes >= tuning::engine_run_bytes && run >= tuning::pitched_run_bytes;
  return engine_keeps_up ? engine : method::kernel;
}

method choose_block_method(std::size_t bytes, const route_policy& policy) {
  if (policy.coherent) return method::kernel;
  if (!policy.kernels) return method::copies;
  if (policy.forced_method)
    return policy.forced_method == method::kernel ? method::kernel : method::copies;
  return bytes < tuning::engine_run_bytes ? method::kernel : method::copies;
}

}  // namespace hostlink::detail
