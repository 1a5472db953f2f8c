#include "transfer/dispatch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <utility>

#include "array/host_copy.hpp"
#include "base/process.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"
#include "memory/in_flight.hpp"
#include "transfer/engine.hpp"
#include "transfer/file_copy.hpp"
#include "transfer/segment_copy.hpp"
#include "transfer/storage_route.hpp"

namespace hostlink::detail {
namespace {

/// Whose stream 0 is meant on a thread that has no current device.
int device_of(const segment_list& segments) {
  for (const segment& each : segments) {
    if (!each.from.on_host()) return each.from.device;
    if (!each.to.on_host()) return each.to.device;
  }
  return std::max(segments.front().to.device, segments.front().from.device);
}

std::size_t bytes_in(const segment_list& segments) {
  std::size_t total = 0;
  for (const segment& each : segments) total += each.bytes;
  return total;
}

bool may_not_fit(const segment& each) { return each.layout && each.layout->convert.can_fail(); }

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
    throw error(errc::invalid_argument,
                text("A strided or converted array on device {} cannot be copied in a stream of "
                     "device {}. Use a stream of its own device, or make it contiguous first.",
                     end.device, device));
  }
  if (needs_kernel) {
    throw error(errc::invalid_argument,
                "Converting between two device arrays takes a kernel, and kernels are turned off.");
  }
}

}  // namespace

dispatch::dispatch(batch work, stream_ref stream, std::optional<int> device)
    : work_(std::move(work)),
      stream_(work_.segments.empty()
                  ? bound_stream{}
                  : driver::get().bind(stream, device_of(work_.segments), device)),
      captured_(!work_.segments.empty() && driver::get().capturing(stream_)),
      device_(stream_, captured_, work_.tables) {
  for (segment& each : work_.segments) {
    if (each.layout) plan(each);
    if (captured_ && route_of(each, false) != route::direct) {
      throw error(errc::capturing,
                  text("A copy from {} to {} memory needs hostlink's threads, which a CUDA graph "
                       "cannot replay. Capture contiguous copies between a pinned_buffer and the "
                       "device.",
                       to_string(each.from.kind), to_string(each.to.kind)));
    }
  }
  if (is_default_stream(stream_.handle) && !captured_) follow_other_devices();
}

/// Each device has a stream 0 of its own, and whoever uses it expects the order of all concerned.
void dispatch::follow_other_devices() {
  for (const segment& each : work_.segments) {
    for (const endpoint& end : {each.to, each.from}) {
      if (end.kind != memory_kind::device || end.device == stream_.device ||
          std::ranges::count(other_streams_, end.device, &bound_stream::device) > 0) {
        continue;
      }
      other_streams_.push_back({end.device, stream_.handle});
      driver::get().wait_stream(stream_, other_streams_.back());
    }
  }
}

/// Settles the order of a layout's units, and which side converts them.
void dispatch::plan(segment& each) const {
  strided_layout& layout = *each.layout;
  const route_policy policy = device_.policy_for(each.to, each.from);
  reorder(layout, choose_leader(each.to, each.from, layout, policy));
  each.dst = layout.dst.base;
  each.src = layout.src.base;
  const bool peers = between_devices(each.to, each.from);
  each.host_converts = peers ? layout.convert.dst_bytes > layout.convert.src_bytes
                             : converts_on_host(each.to, each.from, layout.convert, policy);
  each.bytes = layout.size() * unit_bytes(layout, each.packed_like());
  if (!policy.kernels) check_without_kernel(each, stream_.device);
  if (layout.plain()) each.layout = nullptr;
}

route dispatch::route_of(const segment& each, bool blocking) const {
  if (between_devices(each.to, each.from)) {
    // A graph cannot hold a lane, and without P2P the driver finds a way of its own.
    const bool connected = driver::get().connect_peers(each.to.device, each.from.device);
    return choose_peer_route(connected || captured_, each.layout.get(), settings::get().kernels());
  }
  const route_policy policy = device_.policy_for(each.to, each.from);
  if (policy.forced_route == route::relayed && each.to.kind == memory_kind::device &&
      each.from.kind == memory_kind::device) {
    return route::relayed;
  }
  if (each.layout) return choose_strided_route(each.to, each.from, *each.layout, policy);
  return choose_route(each.to, each.from, each.bytes, blocking && work_.segments.size() == 1,
                      policy);
}

void dispatch::refuse_to_block_in_capture() const {
  if (!captured_) return;
  throw error(errc::capturing,
              "This call waits for its stream, which is capturing a graph. Use copy_async with "
              "pinned or device memory.");
}

void dispatch::enqueue_direct(const segment& each) {
  if (each.layout) {
    device_.add(each.part(0, each.bytes), each.to, each.from);
  } else {
    device_.add({each.dst, each.src, each.bytes}, each.to, each.from);
  }
}

/// Packs a small segment on this thread, and leaves the rest to the driver, if that is all it
/// needs.
bool dispatch::run_packed_here(const segment& only, bool stream_is_idle) {
  if (only.bytes > tuning::inline_packed_bytes || only.file() != nullptr ||
      route_of(only, true) != route::staged || policy_overrides().forced_route) {
    return false;
  }
  const direction way = direction_of(only.to, only.from);
  const bool slotted = way != direction::host_to_host;
  if (slotted && !only.plain_on_device()) return false;
  thread_local std::vector<std::byte> buffer(tuning::inline_packed_bytes);
  std::byte* packed = slotted ? buffer.data() : nullptr;
  const strided_part on_host = only.host_leg(0, only.bytes, packed);
  driver& gpu = driver::get();
  if (!stream_is_idle) gpu.drain(stream_);
  if (way != direction::download) copy_on_host(on_host);
  if (packed == nullptr) return true;
  gpu.copy(stream_, way == direction::upload ? only.dst : packed,
           way == direction::upload ? packed : only.src, only.bytes);
  gpu.sync_stream(stream_);
  if (way == direction::download) copy_on_host(on_host);
  return true;
}

/// Copies a lone segment with no event and no lane. False, with nothing written, if it needs one.
bool dispatch::run_unstaged(bool stream_is_idle) {
  const segment& only = work_.segments.front();
  if (work_.segments.size() > 1) return false;
  if (only.layout) return run_packed_here(only, stream_is_idle);
  const route chosen = route_of(only, true);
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
    gpu.drain(stream_);
  }
  if (chosen == route::inline_host) {
    std::memcpy(only.dst, only.src, only.bytes);
    return true;
  }
  try {
    gpu.copy(stream_, only.dst, only.src, only.bytes);
  } catch (const error& failure) {
    const bool partly_registered =
        chosen == route::driver_pageable && failure.cuda_status() == status::invalid_value;
    if (partly_registered) return false;
    throw;
  }
  gpu.sync_stream(stream_);
  return true;
}

/// Segments that all go `way`, as one job.
void dispatch::enqueue_staged(direction way, segment_list segments) {
  const std::size_t total = pack(segments);
  const auto packed = std::make_shared<const segment_list>(std::move(segments));
  auto state = engine::get().start(
      {device_, way, total, std::make_unique<segment_copy>(way, packed, total), packed});
  if (state) parts_.push_back(std::move(state));
}

/// The same for segments with an end in a file.
void dispatch::enqueue_files(direction way, segment_list segments, progress_meter& meter) {
  if (way == direction::upload) read_from_storage(segments, stream_, meter);
  if (segments.empty()) return;
  auto work = std::make_unique<file_copy>(way, segments);
  const std::size_t total = work->packed_bytes();
  const std::size_t payload = bytes_in(segments);
  const auto packed = std::make_shared<const segment_list>(std::move(segments));
  const auto watch = [&](std::size_t done) {
    meter.note(payload - std::min(payload, total - done));
  };
  auto state =
      engine::get().start({device_, way, total, std::move(work), packed, work_kind::file, watch});
  if (state) parts_.push_back(std::move(state));
  const storage* checked = nullptr;
  for (const segment& each : *packed) {
    if (std::exchange(checked, each.file()) != each.file()) checked->check_unchanged();
  }
  meter.finish_part(payload);
}

/// Segments between two devices. With no lane, the driver finds a way of its own.
void dispatch::enqueue_relayed(segment_list segments) {
  const std::size_t total = pack(segments);
  if (auto state = engine::get().start(relay_request{device_, other_movers_, total, segments})) {
    parts_.push_back(std::move(state));
    return;
  }
  for (const segment& each : segments) {
    if (each.layout && each.layout->convert.changes_bytes()) {
      throw error(errc::out_of_pinned_memory,
                  "Converting from one device to another takes host pinned memory, and none could "
                  "be had. Raise HOSTLINK_PINNED_LIMIT, or convert on one device first.");
    }
    enqueue_direct(each);
  }
  device_.flush();
  mark_end();
}

void dispatch::enqueue_by_route() {
  constexpr std::array ways{direction::upload, direction::download, direction::host_to_host};
  std::array<segment_list, ways.size()> in_memory;
  std::array<segment_list, ways.size()> in_files;
  std::size_t file_bytes = 0;
  bool any_direct = false;
  std::map<std::pair<int, int>, segment_list> relayed;
  for (const segment& each : work_.segments) {
    const route chosen = route_of(each, false);
    if (chosen == route::direct) {
      enqueue_direct(each);
      any_direct = true;
    } else if (chosen == route::relayed) {
      relayed[{each.to.device, each.from.device}].push_back(each);
    } else {
      const auto way = static_cast<std::size_t>(direction_of(each.to, each.from));
      (each.file() != nullptr ? in_files : in_memory).at(way).push_back(each);
      if (each.file() != nullptr) file_bytes += each.bytes;
    }
  }
  if (any_direct) device_.flush();
  for (auto& [devices, segments] : relayed) enqueue_relayed(std::move(segments));
  progress_meter meter(progress_, file_bytes);
  for (const direction way : ways) {
    segment_list& memory = in_memory.at(static_cast<std::size_t>(way));
    segment_list& files = in_files.at(static_cast<std::size_t>(way));
    if (!memory.empty()) enqueue_staged(way, std::move(memory));
    if (!files.empty()) enqueue_files(way, std::move(files), meter);
  }
  if (parts_.empty() && any_direct) mark_end();
  for (const bound_stream other : other_streams_) driver::get().wait_stream(other, stream_);
}

/// For work that has no part of its own.
void dispatch::mark_end() {
  auto end = std::make_shared<transfer_state>(stream_.device, captured_);
  end->record(stream_);
  parts_.push_back(std::move(end));
}

void dispatch::enqueue_all() {
  try {
    enqueue_by_route();
  } catch (...) {
    // The caller gets no handle, so what was enqueued must end before it hears of the error.
    if (!captured_) process::clean_up([&] { driver::get().sync_stream(stream_); });
    for (const auto& each : parts_) each->wait_until_ended();
    throw;
  }
}

void dispatch::wait_for_all() {
  // Nothing may still be running when the first error is thrown.
  for (const auto& each : parts_) each->wait_until_ended();
  for (const auto& each : parts_) each->wait_until();
  device_.check_fit();
  for (mover& each : other_movers_) each.check_fit();
}

dispatch& dispatch::reporting_to(progress_function progress) {
  progress_ = std::move(progress);
  return *this;
}

void dispatch::run() {
  refuse_to_block_in_capture();
  if (work_.segments.empty() || run_unstaged(false)) return;
  enqueue_all();
  wait_for_all();
}

std::shared_ptr<transfer_state> dispatch::start() {
  for (const segment& each : work_.segments) {
    if (each.file() == nullptr && !may_not_fit(each)) continue;
    const std::string work = each.file() != nullptr
                                 ? "Reading a file"
                                 : text("Converting {} to {}", to_string(each.layout->convert.from),
                                        to_string(each.layout->convert.to));
    throw error(errc::invalid_argument,
                text("{} can fail, so it has no asynchronous form. Use the blocking call.", work));
  }
  return start_once_safe();
}

std::shared_ptr<transfer_state> dispatch::start_once_safe() {
  if (work_.segments.empty()) return nullptr;
  enqueue_all();
  // A table that could not be pinned cannot defer its release.
  if (std::ranges::any_of(work_.segments, may_not_fit) ||
      !std::ranges::all_of(work_.tables, &kernel_table::pinned)) {
    wait_for_all();
    return nullptr;
  }
  if (parts_.empty()) return nullptr;
  for (const kernel_table& each : work_.tables) work_.touched.push_back(each.addresses());
  if (!captured_) track(parts_.back(), std::move(work_.touched));
  return parts_.back();
}

std::shared_ptr<transfer_state> dispatch::run_or_start() {
  refuse_to_block_in_capture();
  const bool small =
      work_.segments.size() == 1 && work_.segments.front().bytes <= tuning::uninterruptible_bytes;
  return small && driver::get().idle(stream_) && run_unstaged(true) ? nullptr : start_once_safe();
}

}  // namespace hostlink::detail
