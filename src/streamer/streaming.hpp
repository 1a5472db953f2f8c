#pragma once

#include <hostlink/error.hpp>
#include <hostlink/streamer.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "streamer/buffer_map.hpp"
#include "streamer/forecast.hpp"
#include "streamer/group_source.hpp"
#include "streamer/sender.hpp"
#include "streamer/stall_meter.hpp"

namespace hostlink::detail {

/// What a streamer and its leases share. Thread-safe.
class streaming : public std::enable_shared_from_this<streaming> {
 public:
  static std::shared_ptr<streaming> make(std::vector<array_group> groups,
                                         const streamer_options& options);
  streaming(const streaming&) = delete;
  streaming& operator=(const streaming&) = delete;
  ~streaming() = default;

  group_lease acquire(std::size_t group, stream_ref stream);
  void release(placement& held, bound_stream stream);

  [[nodiscard]] const residency& layout() const { return layout_; }
  streamer_report report();

 private:
  streaming(std::vector<array_group> groups, const streamer_options& options);

  void load_residents(const streamer_options& options);
  /// Hands the device memory to the ledger, until every copy and every use of it has ended.
  void wind_down();

  bound_stream checked_stream(std::size_t group, stream_ref stream) const;
  std::shared_ptr<placement> claim(std::size_t group);
  std::shared_ptr<placement> send(std::size_t group,
                                  const std::function<bool(const placement&)>& stays);
  /// The group's room in the buffer, unless that has values which have since been overwritten.
  std::shared_ptr<placement> find_current(std::size_t group);
  std::shared_ptr<placement> resend_resident(const placement& stale);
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
  /// The latest lease's end in each stream, which `memory_` must outlive.
  std::map<std::uint64_t, std::shared_ptr<pooled_event>> last_uses_;
  /// Whether a lease has ended with no event to say when.
  bool untracked_use_ = false;
  std::optional<error> untracked_cause_;
};

/// What a `group_lease` points to.
struct group_use {
  group_use(std::shared_ptr<streaming> from, bound_stream order)
      : owner(std::move(from)), stream(order) {}
  group_use(const group_use&) = delete;
  group_use& operator=(const group_use&) = delete;
  ~group_use();

  std::shared_ptr<streaming> owner;
  bound_stream stream;
  std::shared_ptr<placement> held;
  std::vector<array_ref> arrays;
};

}  // namespace hostlink::detail
