#pragma once

#include <hostlink/error.hpp>
#include <hostlink/streamer.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "streamer/buffer_map.hpp"
#include "streamer/forecast.hpp"
#include "streamer/group_source.hpp"
#include "streamer/lease.hpp"
#include "streamer/sender.hpp"
#include "streamer/stall_meter.hpp"

namespace hostlink::detail {

/// What a streamer and its leases share. Thread-safe.
class streaming final : public lessor, public std::enable_shared_from_this<streaming> {
 public:
  static std::shared_ptr<streaming> make(std::vector<array_group> groups,
                                         const streamer_options& options);

  group_lease acquire(std::size_t group, stream_ref stream);
  group_lease lend(std::size_t bytes, stream_ref stream);
  /// A lease of the whole buffer, which loses its groups. `moved_bytes` are added to the report.
  group_lease acquire_buffer(stream_ref stream, std::size_t moved_bytes);
  void release(placement& held, bound_stream stream) override;

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const residency& layout() const { return layout_; }
  [[nodiscard]] const group_source& group(std::size_t index) const { return groups_[index]; }
  [[nodiscard]] bool has_packed_groups() const;
  [[nodiscard]] std::byte* memory() const { return memory_.get(); }
  /// Where a group lies in `memory`, if it is resident.
  [[nodiscard]] std::optional<std::size_t> resident_offset(std::size_t group);
  [[nodiscard]] bound_stream checked_stream(stream_ref stream) const;
  [[nodiscard]] bound_stream checked_stream(std::size_t group, stream_ref stream) const;
  /// What `lend` takes of the buffer for so many bytes.
  [[nodiscard]] std::size_t room_to_lend(std::size_t bytes) const;
  [[noreturn]] void refuse_for_room(std::size_t bytes) const;
  streamer_report report();

 private:
  streaming(std::vector<array_group> groups, const streamer_options& options);

  void load_residents(const streamer_options& options);
  /// Hands the device memory to the ledger, until every copy and every use of it has ended.
  void wind_down();

  std::shared_ptr<placement> claim(std::size_t group);
  /// Gives a placement its room, and has the errand wait for whatever may still touch that.
  void occupy(const std::shared_ptr<placement>& added, sender::errand& next);
  /// Adds a group to an errand. Null if the buffer has no room for it.
  std::shared_ptr<placement> place(std::size_t group,
                                   const std::function<bool(const placement&)>& stays,
                                   sender::errand& next);
  /// The group's room in the buffer, unless that has values which have since been overwritten.
  std::shared_ptr<placement> find_current(std::size_t group);
  std::shared_ptr<placement> resend_resident(const placement& stale);
  /// Leases that room for `use`, with nothing sent into it. It needs the lock.
  void vacate(std::size_t offset, std::size_t bytes, group_use& use);
  /// The groups that are worth sending ahead, once each and in the order of their turns.
  [[nodiscard]] std::vector<std::size_t> coming() const;
  /// Whether a placement must keep its room, given the groups that are needed `sooner`.
  [[nodiscard]] bool stays(const placement& each, std::span<const std::size_t> sooner) const;
  /// The room that the groups after those `sooner` ones may have.
  [[nodiscard]] std::size_t room_after(std::span<const std::size_t> sooner) const;
  void send_ahead();
  void note_last_use(placement& held, bound_stream stream);

  int device_;
  std::vector<group_source> groups_;
  residency layout_;
  /// The buffer, and then the resident groups.
  std::shared_ptr<std::byte> memory_;
  /// Null for a group that streams.
  std::vector<std::shared_ptr<placement>> residents_;
  sender sender_;

  std::mutex mutex_;
  buffer_map buffer_;
  forecast forecast_;
  stall_meter stalls_;
  streamer_report counts_;
  /// Whether a cached group has been acquired since the last `lend`.
  bool streams_cached_ = false;
  /// The most room that one `lend` has taken since a cached group was acquired.
  std::size_t lent_bytes_ = 0;
  /// While small groups wait for company, the leases of so many bytes can change nothing for them.
  std::size_t bytes_until_due_ = 0;
  /// The latest lease's end in each stream, which `memory_` must outlive.
  std::map<std::uint64_t, std::shared_ptr<pooled_event>> last_uses_;
  /// Whether a lease has ended with no event to say when.
  bool untracked_use_ = false;
  std::optional<error> untracked_cause_;
};

}  // namespace hostlink::detail
