#include "transfer/dispatch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "memory/in_flight.hpp"
#include "plan/file_copy.hpp"
#include "plan/planning.hpp"
#include "plan/segment_copy.hpp"
#include "transfer/stager.hpp"
#include "transfer/storage_route.hpp"
#include "transfer/unstaged.hpp"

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

}  // namespace

dispatch::dispatch(batch work, stream_ref stream, std::optional<int> device)
    : work_(std::move(work)),
      stream_(work_.segments.empty()
                  ? bound_stream{}
                  : driver::get().bind(stream, device_of(work_.segments), device)),
      captured_(!work_.segments.empty() && driver::get().capturing(stream_)),
      device_(stream_, captured_, work_.tables) {
  for (segment& each : work_.segments) {
    if (each.layout) plan(each, device_);
    if (captured_ && route_of(each, device_, false) != route::direct) {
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

/// Segments that all go `way`, as one job.
void dispatch::enqueue_staged(direction way, segment_list segments) {
  const std::size_t total = pack(segments);
  const auto packed = std::make_shared<const segment_list>(std::move(segments));
  auto state = stager::get().start(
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
      stager::get().start({device_, way, total, std::move(work), packed, work_kind::file, watch});
  if (state) parts_.push_back(std::move(state));
  const array_file* checked = nullptr;
  for (const segment& each : *packed) {
    if (std::exchange(checked, each.file()) != each.file()) checked->check_unchanged();
  }
  meter.finish_part(payload);
}

/// Segments between two devices. With no lane, the driver finds a way of its own.
void dispatch::enqueue_relayed(segment_list segments) {
  const std::size_t total = pack(segments);
  if (auto state = stager::get().start(relay_request{device_, other_enqueuers_, total, segments})) {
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
    const route chosen = route_of(each, device_, false);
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
  if (parts_.size() > 1) {
    for (const auto& each : parts_) each->wait_until_ended();
  }
  for (const auto& each : parts_) each->wait_until();
  device_.check_fit();
  for (stream_enqueuer& each : other_enqueuers_) each.check_fit();
}

dispatch& dispatch::reporting_to(progress_function progress) {
  progress_ = std::move(progress);
  return *this;
}

void dispatch::run() {
  refuse_to_block_in_capture();
  if (work_.segments.empty()) return;
  if (work_.segments.size() == 1 && run_unstaged(work_.segments.front(), device_, false)) return;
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
    refuse(text("{} can fail, so it has no asynchronous form. Use the blocking call.", work));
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
  if (!captured_) track(parts_.back(), stream_, std::move(work_.touched));
  return parts_.back();
}

std::shared_ptr<transfer_state> dispatch::run_or_start() {
  refuse_to_block_in_capture();
  const bool small =
      work_.segments.size() == 1 && work_.segments.front().bytes <= tuning::uninterruptible_bytes;
  return small && driver::get().idle(stream_) && run_unstaged(work_.segments.front(), device_, true)
             ? nullptr
             : start_once_safe();
}

}  // namespace hostlink::detail
