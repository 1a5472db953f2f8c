#include "transfer/dispatch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"
#include "memory/in_flight.hpp"
#include "transfer/engine.hpp"
#include "transfer/file_copy.hpp"
#include "transfer/segment_copy.hpp"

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

void check_reachable_by_kernel(endpoint end, int device) {
  if (end.kind != memory_kind::device || end.device == device) return;
  throw error(errc::invalid_argument,
              text("A strided array on device {} cannot be copied in a stream of device {}. Use a "
                   "stream of its own device, or make it contiguous first.",
                   end.device, device));
}

}  // namespace

dispatch::dispatch(batch work, stream_ref stream, std::optional<int> device)
    : work_(std::move(work)) {
  if (work_.segments.empty()) return;
  driver& gpu = driver::get();
  stream_ = device && is_default_stream(stream.get()) ? bound_stream{*device, stream.get()}
                                                      : gpu.bind(stream, device_of(work_.segments));
  captured_ = gpu.capturing(stream_);
  for (const segment& each : work_.segments) {
    if (each.needs_kernel()) {
      check_reachable_by_kernel(each.to, stream_.device);
      check_reachable_by_kernel(each.from, stream_.device);
    }
    if (captured_ && route_of(each, false) == route::staged) {
      throw error(errc::capturing,
                  text("A copy from {} to {} memory needs hostlink's threads, which a CUDA graph "
                       "cannot replay. Capture contiguous copies between a pinned_buffer and the "
                       "device.",
                       to_string(each.from.kind), to_string(each.to.kind)));
    }
  }
}

route dispatch::route_of(const segment& each, bool blocking) const {
  if (each.layout) return choose_strided_route(each.to, each.from);
  return choose_route(each.to, each.from, each.bytes, blocking && work_.segments.size() == 1);
}

void dispatch::refuse_to_block_in_capture() const {
  if (!captured_) return;
  throw error(errc::capturing,
              "This call waits for its stream, which is capturing a graph. Use copy_async with "
              "pinned or device memory.");
}

void dispatch::enqueue_direct(const segment& each) const {
  if (each.layout) {
    driver::get().copy_strided(stream_, *each.layout, {0, each.bytes});
  } else {
    driver::get().copy(stream_, each.dst, each.src, each.bytes);
  }
}

/// Copies a lone segment with no event and no lane. False, with nothing written, if it needs one.
bool dispatch::run_unstaged(bool stream_is_idle) {
  if (work_.segments.size() > 1) return false;
  const segment& only = work_.segments.front();
  const route chosen = route_of(only, true);
  if (chosen == route::staged) return false;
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
    enqueue_direct(only);
  } catch (const error& failure) {
    const bool partly_registered =
        chosen == route::driver_pageable && failure.cuda_status() == status::invalid_value;
    if (partly_registered) return false;
    throw;
  }
  gpu.sync_stream(stream_);
  return true;
}

/// Segments that all go `way`, as one job. Null if nothing is left in flight.
std::shared_ptr<transfer_state> dispatch::enqueue_staged(direction way, segment_list segments) {
  std::size_t total = 0;
  for (segment& each : segments) {
    each.offset = round_up(total, cache_line_bytes);
    total = each.offset + each.bytes;
  }
  const auto packed = std::make_shared<const segment_list>(std::move(segments));
  return engine::get().start(
      {way, total, std::make_unique<segment_copy>(way, packed, total), packed}, stream_);
}

/// The same for segments with an end in a file.
std::shared_ptr<transfer_state> dispatch::enqueue_files(direction way, segment_list segments,
                                                        progress_meter& meter) {
  auto work = std::make_unique<file_copy>(way, segments);
  const std::size_t total = work->packed_bytes();
  const std::size_t payload = bytes_in(segments);
  const auto packed = std::make_shared<const segment_list>(std::move(segments));
  const auto watch = [&](std::size_t done) {
    meter.note(payload - std::min(payload, total - done));
  };
  auto state =
      engine::get().start({way, total, std::move(work), packed, work_kind::file, watch}, stream_);
  const storage* checked = nullptr;
  for (const segment& each : *packed) {
    if (std::exchange(checked, each.file()) != each.file()) checked->check_unchanged();
  }
  meter.finish_part(payload);
  return state;
}

/// Everything is in one stream, so the last part's end is the end of all.
std::shared_ptr<transfer_state> dispatch::enqueue_all() {
  constexpr std::array ways{direction::upload, direction::download, direction::host_to_host};
  try {
    std::array<segment_list, ways.size()> in_memory;
    std::array<segment_list, ways.size()> in_files;
    std::size_t file_bytes = 0;
    bool any_direct = false;
    for (const segment& each : work_.segments) {
      if (route_of(each, false) == route::direct) {
        enqueue_direct(each);
        any_direct = true;
        continue;
      }
      const auto way = static_cast<std::size_t>(direction_of(each.to, each.from));
      (each.file() != nullptr ? in_files : in_memory).at(way).push_back(each);
      if (each.file() != nullptr) file_bytes += each.bytes;
    }
    std::shared_ptr<transfer_state> last;
    progress_meter meter(progress_, file_bytes);
    for (const direction way : ways) {
      segment_list& memory = in_memory.at(static_cast<std::size_t>(way));
      segment_list& files = in_files.at(static_cast<std::size_t>(way));
      if (!memory.empty()) last = enqueue_staged(way, std::move(memory));
      if (!files.empty()) last = enqueue_files(way, std::move(files), meter);
    }
    if (!last && any_direct) {
      last = std::make_shared<transfer_state>(stream_.device, captured_);
      last->record(stream_);
    }
    return last;
  } catch (...) {
    // The caller gets no handle, so what was enqueued must end before it hears of the error.
    if (!captured_) process::clean_up([&] { driver::get().sync_stream(stream_); });
    throw;
  }
}

void dispatch::run() {
  refuse_to_block_in_capture();
  if (work_.segments.empty() || run_unstaged(false)) return;
  if (const auto state = enqueue_all()) state->wait_until();
}

dispatch& dispatch::reporting_to(progress_function progress) {
  progress_ = std::move(progress);
  return *this;
}

std::shared_ptr<transfer_state> dispatch::start() {
  if (std::ranges::any_of(work_.segments, &segment::file)) {
    throw error(errc::invalid_argument,
                "Reading a file can fail, so it has no asynchronous form. Use copy.");
  }
  return start_after_files();
}

std::shared_ptr<transfer_state> dispatch::start_after_files() {
  auto state = enqueue_all();
  if (state && !captured_) track(state, std::move(work_.touched));
  return state;
}

std::shared_ptr<transfer_state> dispatch::run_or_start() {
  refuse_to_block_in_capture();
  const bool small =
      work_.segments.size() == 1 && work_.segments.front().bytes <= tuning::uninterruptible_bytes;
  return small && driver::get().idle(stream_) && run_unstaged(true) ? nullptr : start_after_files();
}

}  // namespace hostlink::detail
