#include "transfer/unstaged.hpp"

#include <cstring>
#include <vector>

#include "array/host_copy.hpp"
#include "driver/status.hpp"
#include "plan/planning.hpp"

namespace hostlink::detail {
namespace {

/// Packs a small segment on this thread, and leaves the rest to the driver, if that is all it
/// needs.
bool run_packed_here(const segment& only, const stream_enqueuer& device, bool stream_is_idle) {
  if (only.bytes > tuning::inline_packed_bytes || only.file() != nullptr ||
      route_of(only, device, true) != route::staged || policy_overrides().forced_route) {
    return false;
  }
  const direction way = direction_of(only.to, only.from);
  const bool slotted = way != direction::host_to_host;
  if (slotted && !only.plain_on_device()) return false;
  thread_local std::vector<std::byte> buffer(tuning::inline_packed_bytes);
  std::byte* packed = slotted ? buffer.data() : nullptr;
  const strided_part on_host = only.host_leg(0, only.bytes, packed);
  driver& gpu = driver::get();
  if (!stream_is_idle) gpu.drain(device.stream());
  if (way != direction::download) copy_on_host(on_host);
  if (packed == nullptr) return true;
  gpu.copy(device.stream(), way == direction::upload ? only.dst : packed,
           way == direction::upload ? packed : only.src, only.bytes);
  gpu.sync_stream(device.stream());
  if (way == direction::download) copy_on_host(on_host);
  return true;
}

}  // namespace

bool run_unstaged(const segment& only, const stream_enqueuer& device, bool stream_is_idle) {
  if (only.layout) return run_packed_here(only, device, stream_is_idle);
  const route chosen = route_of(only, device, true);
  // Pageable memory is direct only by a kernel.
  const bool pageable =
      only.to.kind == memory_kind::pageable || only.from.kind == memory_kind::pageable;
  if (chosen == route::staged || chosen == route::relayed ||
      (chosen == route::direct && pageable)) {
    return false;
  }
  driver& gpu = driver::get();
  // On these routes a source that the host can read is read during the call.
  if (chosen != route::direct && only.from.kind != memory_kind::device && !stream_is_idle) {
    gpu.drain(device.stream());
  }
  if (chosen == route::inline_host) {
    std::memcpy(only.dst, only.src, only.bytes);
    return true;
  }
  try {
    gpu.copy(device.stream(), only.dst, only.src, only.bytes);
  } catch (const error& failure) {
    const bool partly_registered =
        chosen == route::driver_pageable && failure.cuda_status() == status::invalid_value;
    if (partly_registered) return false;
    throw;
  }
  gpu.sync_stream(device.stream());
  return true;
}

}  // namespace hostlink::detail
