#include "memory/workspace.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <limits>
#include <list>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
#include "codec/format.hpp"
#include "memory/device_frees.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t largest_block_bytes = codec::block_elements * sizeof(float);
static_assert(tuning::window_bytes > 2 * largest_block_bytes);
static_assert(largest_block_bytes >= codec::overread_bytes, "it lies behind the last window");

struct known_workspace {
  std::weak_ptr<workspace> alive;
  std::shared_ptr<workspace> kept;
};

struct workspace_list {
  std::mutex mutex;
  std::list<known_workspace> all;  // The one that was leased longest ago is first.
};

workspace_list& workspaces() {
  static auto* const instance = new workspace_list;
  return *instance;
}

constexpr std::size_t bytes_with(std::size_t windows) {
  return (windows * tuning::window_bytes) + largest_block_bytes;
}

/// Null if the device has no room for one beside `others`.
std::shared_ptr<workspace> new_workspace(int device, workspace_use use,
                                         std::span<const std::shared_ptr<workspace>> others) {
  std::size_t room = tuning::workspace_bytes_per_device;
  for (const auto& each : others) room -= bytes_with(each->windows());
  if (use == workspace_use::once) room = std::min(room, bytes_with(tuning::few_windows));
  for (const std::size_t windows : {tuning::many_windows, tuning::few_windows}) {
    try {
      if (bytes_with(windows) <= room) return std::make_shared<workspace>(device, windows);
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_device_memory) throw;
    }
  }
  return nullptr;
}

}  // namespace

workspace::workspace(int device, std::size_t windows)
    : workspace(device, windows, new_device_scratch(device, bytes_with(windows))) {}

workspace::workspace(int device, std::size_t windows, std::shared_ptr<std::byte> memory)
    : memory_(std::move(memory)),
      // The link idles if unpacking waits behind the application's kernels.
      side_({.priority = std::numeric_limits<std::int8_t>::min(), .device = device}),
      last_use_(device) {
  while (passed_.size() < windows) passed_.emplace_back(device);
}

workspace_lease::workspace_lease(bound_stream stream, workspace_use use) : stream_(stream) {
  wait_until([&](const backoff&) {
    return try_to_take(use) ? poll_result::finished : poll_result::stalled;
  });
  follow_last_use();
}

workspace_lease::workspace_lease(bound_stream stream, std::shared_ptr<workspace> wanted)
    : stream_(stream), space_(std::move(wanted)) {
  wait_until([&](const backoff&) {
    const std::lock_guard lock(workspaces().mutex);
    if (space_->lessee_ == std::this_thread::get_id()) {
      refuse("The lease for another graph's launch is still held. Drop it first.");
    }
    if (space_->lessee_ != std::thread::id()) return poll_result::stalled;
    space_->lessee_ = std::this_thread::get_id();
    return poll_result::finished;
  });
  follow_last_use();
}

void workspace_lease::follow_last_use() {
  if (!space_ || space_->last_stream_ == 0) return;
  try {
    driver::get().wait_event(stream_, space_->last_use_.get());
  } catch (...) {
    give_back();
    throw;
  }
}

bool workspace_lease::try_to_take(workspace_use use) {
  driver& gpu = driver::get();
  const std::uint64_t own_stream = gpu.stream_id(stream_);
  std::vector<std::shared_ptr<workspace>> here;  // Dropped after the lock.
  const std::lock_guard lock(workspaces().mutex);
  std::list<known_workspace>& all = workspaces().all;
  std::erase_if(all, [](const known_workspace& each) { return each.alive.expired(); });
  std::shared_ptr<workspace> oldest;
  for (const known_workspace& known : all) {
    auto each = known.alive.lock();
    if (!each || each->side_.device() != stream_.device) continue;
    here.push_back(each);
    if (each->lessee_ != std::thread::id() || (space_ && space_->windows() >= each->windows()))
      continue;
    if (!oldest) oldest = each;
    if (each->last_stream_ == own_stream || gpu.event_done(stream_.device, each->last_use_.get())) {
      space_ = each;
    }
  }
  if (!space_) space_ = new_workspace(stream_.device, use, here);
  if (!space_) space_ = oldest;
  if (!space_) return here.empty();
  space_->lessee_ = std::this_thread::get_id();
  bool kept = use == workspace_use::restoring;
  std::erase_if(all, [&](const known_workspace& each) {
    const bool same = each.alive.lock() == space_;
    kept = kept || (same && each.kept);
    return same;
  });
  all.push_back({space_, kept ? space_ : nullptr});
  return true;
}

void workspace_lease::give_back() {
  const std::lock_guard lock(workspaces().mutex);
  space_->lessee_ = {};
}

workspace_lease::~workspace_lease() {
  if (!space_) return;
  process::clean_up([&] {
    try {
      driver::get().record(stream_, space_->last_use_.get());
      space_->last_stream_ = driver::get().stream_id(stream_);
    } catch (const error&) {
      // With no event for the next lease to follow, the work must end now.
      process::clean_up([&] { driver::get().sync_stream(stream_); });
    }
    give_back();
  });
}

void drop_workspaces() {
  std::vector<std::shared_ptr<workspace>> dropped_after_the_lock;
  const std::lock_guard lock(workspaces().mutex);
  for (known_workspace& each : workspaces().all) {
    dropped_after_the_lock.push_back(std::move(each.kept));
  }
}

}  // namespace hostlink::detail
