#include "streamer/streaming.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "memory/array_memory.hpp"
#include "memory/untracked.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {
namespace {

std::vector<group_source> sources_of(std::vector<array_group> groups) {
  return {std::move_iterator(groups.begin()), std::move_iterator(groups.end())};
}

void check_group(std::size_t group, std::size_t count) {
  if (group < count) return;
  throw error(errc::out_of_range,
              text("The streamer has {} groups, so none has the index {}.", count, group));
}

residency layout_of(std::span<const group_source> groups, const streamer_options& options,
                    int device) {
  for (const std::size_t group : options.order) check_group(group, groups.size());
  std::vector<std::size_t> sizes;
  std::size_t largest = 0;
  for (const group_source& each : groups) {
    largest = std::max(largest, sizes.emplace_back(each.bytes()));
  }
  const auto share_of_free = [&] {
    return std::max(largest, driver::get().free_bytes(device) / 100 * tuning::budget_percent);
  };
  const std::size_t budget = options.device_budget ? *options.device_budget : share_of_free();
  residency layout = plan_residency(sizes, budget);
  if (!options.keep_resident) {
    layout.buffer_bytes += std::exchange(layout.resident_bytes, 0);
    for (std::size_t group = 0; group < sizes.size(); ++group) {
      layout.resident[group] = sizes[group] == 0;
    }
  }
  layout.buffer_bytes -= layout.buffer_bytes % streamed_alignment;
  return layout;
}

std::vector<std::size_t> streamed_in(std::vector<std::size_t> order, const residency& layout) {
  if (order.empty()) {
    order.resize(layout.resident.size());
    std::iota(order.begin(), order.end(), 0);
  }
  std::erase_if(order, [&](std::size_t group) { return layout.resident[group]; });
  return order;
}

std::size_t size_of(std::span<const std::size_t> chosen, std::span<const group_source> groups) {
  std::size_t total = 0;
  for (const std::size_t each : chosen) total += groups[each].bytes();
  return total;
}

/// No group has this version, so a placement that is given it is sent again.
constexpr std::uint64_t failed_version = UINT64_MAX;

group_lease once_vacant(const std::shared_ptr<group_use>& use) {
  const arrival& emptied = *use->held->sending;
  wait_until_enqueued(emptied);
  emptied.enqueued.get();
  driver::get().wait_event(use->stream, emptied.arrived.get());
  return {use, use->arrays};
}

void refuse_graph(bound_stream stream) {
  if (!driver::get().capturing(stream)) return;
  throw error(errc::capturing,
              "The stream is capturing a graph. Acquire the graph's groups from a captured_step.");
}

}  // namespace

streaming::streaming(std::vector<array_group> groups, const streamer_options& options)
    : device_(driver::get().choose_device(options.device, options.stream)),
      groups_(sources_of(std::move(groups))),
      layout_(layout_of(groups_, options, device_)),
      residents_(groups_.size()),
      sender_(device_, std::ranges::any_of(groups_, &group_source::in_file)),
      buffer_(layout_.buffer_bytes),
      forecast_(streamed_in(options.order, layout_)),
      stalls_(size_of(streamed_in(options.order, layout_), groups_)) {}

std::shared_ptr<streaming> streaming::make(std::vector<array_group> groups,
                                           const streamer_options& options) {
  const auto drop = [](streaming* state) {
    process::clean_up([&] {
      const check_scope no_checks;
      state->wind_down();
      delete state;
    });
  };
  const std::shared_ptr<streaming> made(new streaming(std::move(groups), options), drop);
  made->load_residents(options);
  const uninterrupted_lock lock(made->mutex_);
  made->send_ahead();
  return made;
}

void streaming::load_residents(const streamer_options& options) {
  driver& gpu = driver::get();
  const bound_stream first = gpu.bind(options.stream.on(device_));
  if (gpu.capturing(first)) {
    throw error(errc::capturing,
                "A streamer cannot be made in a stream that is capturing a graph.");
  }
  const auto total = static_cast<std::int64_t>(layout_.buffer_bytes + layout_.resident_bytes);
  const array_ref form(static_cast<const void*>(nullptr), dtype::uint8, {total});
  memory_ = new_device_arrays({&form, 1}, device_, options.allocator).front().memory();
  sender_.follow(first);
  std::size_t offset = layout_.buffer_bytes;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    if (!layout_.resident[group]) continue;
    const std::size_t bytes = groups_[group].bytes();
    residents_[group] =
        std::make_shared<placement>(placement{group, offset, bytes, groups_[group].version()});
    const group_source::delivery one{&groups_[group], memory_.get() + offset};
    group_source::send({&one, 1}, sender_.bound());
    offset += bytes;
  }
  if (layout_.resident_bytes > 0) wait_for_stream(sender_.bound());
}

void streaming::wind_down() {
  sender_.stop();
  std::vector<memory_owner> owners{memory_};
  try {
    sender_.join();
    // The caller knows nothing of the groups that were sent ahead.
    if (std::ranges::any_of(groups_, &group_source::borrows)) wait_for_stream(sender_.bound());
    for (const auto& each : last_uses_)
      driver::get().wait_event(sender_.bound(), each.second->get());
    if (!untracked_use_) {
      track(mark_end(sender_.bound()), sender_.bound(), {}, owners);
      return;
    }
  } catch (const error& failure) {
    if (failure.sticky()) return;
  }
  hold_untracked(device_, memory_);
}

bool streaming::has_packed_groups() const {
  return std::ranges::any_of(groups_, &group_source::has_packed_arrays);
}

std::optional<std::size_t> streaming::resident_offset(std::size_t group) {
  const uninterrupted_lock lock(mutex_);
  return residents_[group] ? std::optional(residents_[group]->offset) : std::nullopt;
}

bound_stream streaming::checked_stream(stream_ref stream) const {
  const bound_stream order = driver::get().bind(stream.on(device_));
  if (order.device != device_) {
    refuse(text("The streamer is on device {}, and the stream is on device {}.", device_,
                order.device));
  }
  return order;
}

bound_stream streaming::checked_stream(std::size_t group, stream_ref stream) const {
  check_group(group, groups_.size());
  return checked_stream(stream);
}

void streaming::refuse_for_room(std::size_t bytes) const {
  throw error(errc::out_of_device_memory,
              text("The leases that are held leave no room for a group of {} in the streamer's "
                   "buffer of {}. Drop one first, or raise the device budget.",
                   size_text(bytes), size_text(layout_.buffer_bytes)));
}

void streaming::occupy(const std::shared_ptr<placement>& added, sender::errand& next) {
  std::vector<std::shared_ptr<const arrival>>& sendings = next.after.sendings;
  for (const auto& replaced : buffer_.add(added)) {
    replaced->sending->cancelled = true;
    next.evicted.emplace_back(memory_.get() + replaced->offset, replaced->bytes);
    for (const auto& each : replaced->last_uses) next.after.uses.push_back(each.second);
    if (sendings.empty() || sendings.back() != replaced->sending) {
      sendings.push_back(replaced->sending);
    }
  }
}

std::shared_ptr<placement> streaming::place(std::size_t group,
                                            const std::function<bool(const placement&)>& stays,
                                            sender::errand& next) {
  const group_source& source = groups_[group];
  const std::optional<std::size_t> offset = buffer_.room_for(source.bytes(), stays);
  if (!offset) return nullptr;
  if (!next.result) next.result = std::make_shared<arrival>(device_);
  const auto added = std::make_shared<placement>(
      placement{group, *offset, source.bytes(), source.version(), next.result});
  next.groups.push_back({&source, memory_.get() + *offset});
  next.result->bytes += source.bytes();
  counts_.moved_bytes += source.bytes();
  occupy(added, next);
  return added;
}

std::shared_ptr<placement> streaming::find_current(std::size_t group) {
  std::shared_ptr<placement> found = buffer_.find(group);
  if (!found || found->version == groups_[group].version()) return found;
  buffer_.disown(*found);
  return nullptr;
}

std::shared_ptr<placement> streaming::resend_resident(const placement& stale) {
  if (is_leased(stale)) {
    throw error(errc::out_of_device_memory,
                text("Group {} is resident and has been overwritten, and a lease still holds its "
                     "old values. Drop that lease first.",
                     stale.group));
  }
  const group_source& source = groups_[stale.group];
  const auto fresh =
      std::make_shared<placement>(placement{stale.group, stale.offset, stale.bytes,
                                            source.version(), std::make_shared<arrival>(device_)});
  fresh->sending->used = true;  // Waiting for it is no stall of the stream of groups.
  sender::errand next{.groups = {{&source, memory_.get() + stale.offset}},
                      .result = fresh->sending,
                      .is_awaited = true};
  for (const auto& each : last_uses_) next.after.uses.push_back(each.second);
  if (stale.sending) next.after.sendings.push_back(stale.sending);
  sender_.send(std::move(next));
  return residents_[fresh->group] = fresh;
}

std::vector<std::size_t> streaming::coming() const {
  std::vector<std::size_t> groups;
  for (std::size_t turn = 0; const auto group = forecast_.ahead(turn); ++turn) {
    const bool is_due = streams_cached_ || !groups_[*group].is_cached();
    if (is_due && std::ranges::count(groups, *group) == 0) groups.push_back(*group);
  }
  return groups;
}

bool streaming::stays(const placement& each, std::span<const std::size_t> sooner) const {
  return is_leased(each) || each.group == forecast_.latest() ||
         std::ranges::count(sooner, each.group) > 0;
}

std::size_t streaming::room_after(std::span<const std::size_t> sooner) const {
  std::size_t taken = size_of(sooner, groups_) + (2 * lent_bytes_);
  const std::optional<std::size_t> latest = forecast_.latest();
  if (latest && std::ranges::count(sooner, *latest) == 0) taken += groups_[*latest].bytes();
  return layout_.buffer_bytes - std::min(layout_.buffer_bytes, taken);
}

void streaming::send_ahead() {
  const std::vector<std::size_t> groups = coming();
  const bool joins = !sender_.reads_files();
  sender::errand next;
  bytes_until_due_ = 0;
  const auto flush = [&] {
    if (next.result) sender_.send(std::exchange(next, {}));
  };
  for (std::size_t turn = 0; turn < groups.size(); ++turn) {
    if (find_current(groups[turn])) continue;
    const std::span sooner = std::span(groups).first(turn);
    const std::size_t bytes = groups_[groups[turn]].bytes();
    if (!joins || bytes + (next.result ? next.result->bytes : 0) > tuning::sending_bytes) flush();
    const std::size_t due =
        std::min(room_after(sooner), size_of(std::span(groups).subspan(turn), groups_));
    const std::size_t lead = size_of(sooner, groups_);
    const std::size_t least_lead = tuning::lead_before_sending * due;
    const bool may_wait = joins && !next.result && bytes < tuning::sending_bytes / 2 &&
                          due < tuning::sending_bytes && lead >= least_lead;
    if (may_wait) {  // Each byte that is used comes off the lead, and is added to what is due.
      bytes_until_due_ = std::min((lead - least_lead) / (tuning::lead_before_sending + 1),
                                  tuning::sending_bytes - due);
    }
    if (may_wait || bytes > due) break;
    if (!place(groups[turn], [&](const placement& each) { return stays(each, sooner); }, next)) {
      break;
    }
  }
  flush();
}

std::shared_ptr<placement> streaming::claim(std::size_t group) {
  std::shared_ptr<placement> found = residents_[group];
  if (!found) {
    forecast_.note(group);
    if (groups_[group].is_cached()) {
      streams_cached_ = true;
      lent_bytes_ = 0;
    }
    found = find_current(group);
  } else if (found->version != groups_[group].version()) {
    found = resend_resident(*found);
  }
  if (!found) {
    ++counts_.late_fetches;
    sender::errand alone{.is_awaited = true};
    found = place(group, is_leased, alone);
    if (found) sender_.send(std::move(alone));
  }
  if (!found && untracked_cause_) {
    throw error(
        errc::out_of_device_memory,
        text("The streamer's buffer has no room for a group of {}, since nothing tells "
             "when the device is done with a lease that was dropped. {} Make a new streamer.",
             size_text(groups_[group].bytes()), untracked_cause_->what()),
        untracked_cause_->cuda_status());
  }
  if (!found) refuse_for_room(groups_[group].bytes());
  ++found->leases;
  return found;
}

group_lease streaming::acquire(std::size_t group, stream_ref stream) {
  const auto use = std::make_shared<group_use>(shared_from_this(), checked_stream(group, stream));
  refuse_graph(use->stream);
  std::optional<event> wanted;
  {
    const uninterrupted_lock lock(mutex_);
    use->held = claim(group);
    if (use->held->sending && !std::exchange(use->held->sending->used, true)) {
      wanted.emplace(event_options{.timing = true, .device = device_}).record(use->stream.ref());
      send_ahead();
    }
  }
  const placement& held = *use->held;
  if (held.sending) {
    wait_until_enqueued(*held.sending);
    const uninterrupted_lock lock(mutex_);
    try {
      held.sending->enqueued.get();
    } catch (...) {
      use->held->version = failed_version;
      throw;
    }
    if (const std::uint64_t id = driver::get().stream_id(use->stream);
        held.sending->awaited_in != id) {
      driver::get().wait_event(use->stream, held.sending->arrived.get());
      held.sending->awaited_in = id;
    }
    if (wanted) {
      stalls_.add(std::move(*wanted), held.sending);
      stalls_.update();
    }
  }
  use->arrays = groups_[group].arrays_at(memory_.get() + held.offset);
  return {use, use->arrays};
}

void streaming::vacate(std::size_t offset, std::size_t bytes, group_use& use) {
  const auto lent = std::make_shared<placement>(
      placement{no_group, offset, bytes, 0, std::make_shared<arrival>(device_)});
  sender::errand emptying{.result = lent->sending, .is_awaited = true};
  occupy(lent, emptying);
  buffer_.disown(*lent);
  sender_.send(std::move(emptying));
  ++lent->leases;
  use.held = lent;
}

group_lease streaming::lend(std::size_t bytes, stream_ref stream) {
  const auto use = std::make_shared<group_use>(shared_from_this(), checked_stream(stream));
  refuse_graph(use->stream);
  const std::size_t room = room_to_lend(bytes);
  {
    const uninterrupted_lock lock(mutex_);
    streams_cached_ = false;
    const std::vector<std::size_t> sooner = coming();
    auto offset = buffer_.room_for(room, [&](const auto& each) { return stays(each, sooner); });
    if (!offset) offset = buffer_.room_for(room, is_leased);
    if (!offset) refuse_for_room(room);
    lent_bytes_ = std::max(lent_bytes_, room);
    vacate(*offset, room, *use);
  }
  use->arrays = {lent_array(memory_.get() + use->held->offset, bytes)};
  return once_vacant(use);
}

group_lease streaming::acquire_buffer(stream_ref stream, std::size_t moved_bytes) {
  const auto use = std::make_shared<group_use>(shared_from_this(), checked_stream(stream));
  refuse_graph(use->stream);
  {
    const uninterrupted_lock lock(mutex_);
    if (!buffer_.room_for(layout_.buffer_bytes, is_leased)) {
      throw error(errc::out_of_device_memory,
                  "A graph needs all of the streamer's buffer, and a lease holds some of it. Drop "
                  "the lease first.");
    }
    vacate(0, layout_.buffer_bytes, *use);
    counts_.moved_bytes += moved_bytes;
  }
  return once_vacant(use);
}

std::size_t streaming::room_to_lend(std::size_t bytes) const {
  if (bytes > layout_.buffer_bytes) refuse_for_room(bytes);
  return round_up(std::max<std::size_t>(bytes, 1), streamed_alignment);
}

void streaming::note_last_use(placement& held, bound_stream stream) {
  driver& gpu = driver::get();
  if (gpu.capturing(stream)) throw error(errc::capturing, "Its stream was capturing a graph.");
  const auto ended = std::make_shared<pooled_event>(device_);
  gpu.record(stream, ended->get());
  const std::uint64_t id = gpu.stream_id(stream);
  if (!last_uses_.contains(id)) {
    std::erase_if(last_uses_,
                  [&](const auto& each) { return gpu.event_done(device_, each.second->get()); });
  }
  last_uses_[id] = ended;
  if (held.sending) held.last_uses[id] = ended;
}

void streaming::release(placement& held, bound_stream stream) {
  const uninterrupted_lock lock(mutex_);
  // Without its event the lease never ends, and its room is never reused.
  const bool already_untracked = std::exchange(untracked_use_, true);
  try {
    note_last_use(held, stream);
  } catch (const error& failure) {
    untracked_cause_ = failure;
    return;
  }
  untracked_use_ = already_untracked;
  --held.leases;
  // Another launch is likely to follow a graph's, and would wait for what was sent in vain.
  if (!held.sending || held.group == no_group) return;
  bytes_until_due_ -= std::min(bytes_until_due_, held.bytes);
  if (bytes_until_due_ == 0) send_ahead();
}

streamer_report streaming::report() {
  process::require_usable();
  const uninterrupted_lock lock(mutex_);
  stalls_.update();
  counts_.stalled_seconds = stalls_.stalled_seconds();
  counts_.limit = stalls_.limit();
  return counts_;
}

}  // namespace hostlink::detail
