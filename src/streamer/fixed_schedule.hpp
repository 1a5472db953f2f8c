#pragma once

#include <hostlink/stream.hpp>
#include <hostlink/streamer.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "memory/workspace.hpp"
#include "streamer/buffer_map.hpp"
#include "streamer/lease.hpp"
#include "streamer/streaming.hpp"

namespace hostlink::detail {

/// What a `captured_step` and its leases share. Thread-safe.
///
/// A group's copies are captured in a stream of the step's own, where they follow only the copies
/// before them and the last uses of their room. So the graph sends each group ahead with no
/// forecast, however late it was acquired. Each launch begins with a buffer that holds nothing.
class fixed_schedule final : public lessor, public std::enable_shared_from_this<fixed_schedule> {
 public:
  explicit fixed_schedule(std::shared_ptr<streaming> source);

  group_lease acquire(std::size_t group, stream_ref stream);
  group_lease lend(std::size_t bytes, stream_ref stream);
  void release(placement& held, bound_stream stream) override;

  [[nodiscard]] bool is_current();
  group_lease lease_for_launch(stream_ref stream);

 private:
  /// What the graph's nodes point to, besides the buffer.
  struct kept_memory {
    std::vector<array_ref> values;
    std::shared_ptr<workspace> space;
  };
  class launch;

  [[nodiscard]] bound_stream copies() const { return {copies_.device(), copies_.get()}; }
  void fork_from(bound_stream stream);
  /// Gives room to a group, or to none, and has the step's own stream wait for its last uses.
  std::shared_ptr<placement> occupy(std::size_t group, std::size_t bytes);
  std::shared_ptr<placement> send(std::size_t group);
  /// Has `stream` wait for the placement that `find` gives, which may capture copies.
  std::shared_ptr<placement> arriving_for(bound_stream stream,
                                          const std::function<std::shared_ptr<placement>()>& find);

  std::shared_ptr<streaming> source_;
  stream copies_;
  std::shared_ptr<kept_memory> kept_ = std::make_shared<kept_memory>();
  /// The windows of `kept_`, with a stream and events that only this capture uses.
  std::shared_ptr<workspace> own_space_;

  std::mutex mutex_;
  buffer_map buffer_;
  bool is_forked_ = false;
  /// For each group that the graph sends, its version at the time.
  std::map<std::size_t, std::uint64_t> versions_;
  std::set<std::size_t> residents_;
  std::size_t moved_bytes_ = 0;
};

}  // namespace hostlink::detail
