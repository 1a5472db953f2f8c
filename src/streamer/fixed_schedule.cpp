#include "streamer/fixed_schedule.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {
namespace {

/// The steps whose captures may still be under way.
struct forked_steps {
  std::mutex mutex;
  std::vector<std::weak_ptr<fixed_schedule>> all;
};

}  // namespace

/// All that one launch of the graph holds. Its members end after the launch has been enqueued.
class fixed_schedule::launch final : public lessor {
 public:
  explicit launch(std::shared_ptr<kept_memory> kept) : kept_(std::move(kept)) {}

  void release(placement& /*held*/, bound_stream stream) override {
    track(mark_end(stream), stream, {}, {kept_});
  }

  std::vector<group_lease> leases;
  std::optional<workspace_lease> windows;

 private:
  std::shared_ptr<kept_memory> kept_;
};

fixed_schedule::fixed_schedule(std::shared_ptr<streaming> source)
    : source_(std::move(source)),
      copies_({.device = source_->device()}),
      buffer_(source_->layout().buffer_bytes) {
  if (!source_->has_packed_groups()) return;
  kept_->space = workspace_lease(copies(), workspace_use::restoring).get();
  if (!kept_->space) {
    throw error(errc::out_of_device_memory,
                "The device has no room in which a graph could unpack streamed arrays. Lower the "
                "device budget, or hold the arrays unpacked.");
  }
  own_space_ = kept_->space->sharing_windows();
}

void fixed_schedule::fork_from(bound_stream stream) {
  driver& gpu = driver::get();
  if (!gpu.capturing(stream)) {
    refuse("A captured_step serves a stream that is capturing a graph, and this one is not.");
  }
  if (!is_forked_) {
    static auto* const forked = new forked_steps;
    std::vector<std::shared_ptr<fixed_schedule>> others;  // Dropped after the lock.
    const std::lock_guard lock(forked->mutex);
    others.reserve(forked->all.size());
    for (const auto& each : forked->all) others.push_back(each.lock());
    std::erase_if(others,
                  [&](const auto& each) { return !each || !gpu.capturing(each->copies()); });
    // Nothing would order the two steps' use of the windows within one graph.
    if (kept_->space && std::ranges::any_of(others, [&](const auto& each) {
          return each->kept_->space == kept_->space;
        })) {
      throw error(errc::capturing,
                  "Packed arrays of another streamer are being captured. Stream all of a graph's "
                  "arrays through one streamer, or hold them unpacked.");
    }
    gpu.wait_stream(copies(), stream);
    forked->all.assign(others.begin(), others.end());
    forked->all.push_back(weak_from_this());
    is_forked_ = true;
  }
  if (!gpu.capturing(copies())) {
    refuse("This captured_step has served a capture already. Make another for each graph.");
  }
}

std::shared_ptr<placement> fixed_schedule::occupy(std::size_t group, std::size_t bytes) {
  const auto offset = buffer_.room_for(bytes, is_leased);
  if (!offset) source_->refuse_for_room(bytes);
  const auto added = std::make_shared<placement>(
      placement{group, *offset, bytes, 0, std::make_shared<arrival>(copies_.device())});
  for (const auto& replaced : buffer_.add(added)) {
    for (const auto& each : replaced->last_uses) {
      driver::get().wait_event(copies(), each.second->get());
    }
  }
  return added;
}

std::shared_ptr<placement> fixed_schedule::send(std::size_t group) {
  const group_source& source = source_->group(group);
  const std::uint64_t version = source.version();
  const std::vector<array_ref> values = source.values_for_graph(group);
  const std::shared_ptr<placement> added = occupy(group, source.bytes());
  kept_->values.insert(kept_->values.end(), values.begin(), values.end());
  versions_.try_emplace(group, version);
  source.capture(values, source_->memory() + added->offset, copies(), own_space_);
  driver::get().record(copies(), added->sending->arrived.get());
  moved_bytes_ += source.bytes();
  return added;
}

std::shared_ptr<placement> fixed_schedule::arriving_for(
    bound_stream stream, const std::function<std::shared_ptr<placement>()>& find) {
  driver& gpu = driver::get();
  std::shared_ptr<placement> found;
  try {
    fork_from(stream);
    found = find();
  } catch (const error&) {
    // The capture can only end once the stream that was forked has joined it again.
    if (gpu.capturing(copies())) gpu.wait_stream(stream, copies());
    throw;
  }
  gpu.wait_event(stream, found->sending->arrived.get());
  return found;
}

group_lease fixed_schedule::lend(std::size_t bytes, stream_ref stream) {
  const auto use = std::make_shared<group_use>(shared_from_this(), source_->checked_stream(stream));
  const uninterrupted_lock lock(mutex_);
  std::shared_ptr<placement> lent = arriving_for(use->stream, [&] {
    std::shared_ptr<placement> added = occupy(no_group, source_->room_to_lend(bytes));
    buffer_.disown(*added);
    driver::get().record(copies(), added->sending->arrived.get());
    return added;
  });
  use->arrays = {lent_array(source_->memory() + lent->offset, bytes)};
  ++lent->leases;
  use->held = std::move(lent);
  return {use, use->arrays};
}

group_lease fixed_schedule::acquire(std::size_t group, stream_ref stream) {
  const auto use =
      std::make_shared<group_use>(shared_from_this(), source_->checked_stream(group, stream));
  const uninterrupted_lock lock(mutex_);
  std::shared_ptr<placement> found;
  if (const std::optional<std::size_t> offset = source_->resident_offset(group)) {
    residents_.insert(group);
    found = std::make_shared<placement>(placement{group, *offset});
  } else {
    found = arriving_for(use->stream, [&] {
      const std::shared_ptr<placement> there = buffer_.find(group);
      return there ? there : send(group);
    });
  }
  use->arrays = source_->group(group).arrays_at(source_->memory() + found->offset);
  ++found->leases;
  use->held = std::move(found);
  return {use, use->arrays};
}

void fixed_schedule::release(placement& held, bound_stream stream) {
  driver& gpu = driver::get();
  const std::lock_guard lock(mutex_);
  if (!held.sending || !gpu.capturing(stream)) return;  // The room is then never reused.
  const auto ended = std::make_shared<pooled_event>(stream.device);
  gpu.record(stream, ended->get());
  held.last_uses[address_of(stream.handle)] = ended;
  --held.leases;
}

bool fixed_schedule::is_current() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(versions_, [&](const auto& each) {
    return source_->group(each.first).version() == each.second;
  });
}

group_lease fixed_schedule::lease_for_launch(stream_ref stream) {
  if (!is_current()) {
    refuse(
        "An array that the graph streams has been overwritten since the capture, and the graph has "
        "its old values. Capture the graph again.");
  }
  const auto held = std::make_shared<launch>(kept_);
  const auto use = std::make_shared<group_use>(held, source_->checked_stream(stream));
  std::unique_lock lock(mutex_);
  const auto residents = residents_;
  const std::size_t moved_bytes = moved_bytes_;
  const bool uses_buffer = is_forked_;
  lock.unlock();
  for (const std::size_t each : residents) held->leases.push_back(source_->acquire(each, stream));
  if (uses_buffer) held->leases.push_back(source_->acquire_buffer(stream, moved_bytes));
  if (kept_->space) held->windows.emplace(use->stream, kept_->space);
  use->held = std::make_shared<placement>();
  return {use, {}};
}

}  // namespace hostlink::detail
