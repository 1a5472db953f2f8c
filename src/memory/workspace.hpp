// Device memory through which packed bytes pass. Thread-safe.
#pragma once

#include <hostlink/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>

#include "base/tuning.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

/// Windows for packed bytes, room for one block's elements, and a stream for the kernels. Whoever
/// enqueues work on it keeps it alive until that has ended.
class workspace {
 public:
  workspace(int device, std::size_t windows);
  workspace(int device, std::size_t windows, std::shared_ptr<std::byte> memory);

  /// One with a stream and events of its own, for work that runs only under a lease of this one.
  [[nodiscard]] std::shared_ptr<workspace> sharing_windows() const {
    return std::make_shared<workspace>(side_.device(), windows(), memory_);
  }

  [[nodiscard]] std::size_t windows() const { return passed_.size(); }

  /// Successive rounds take the windows in turn.
  [[nodiscard]] std::byte* window(std::size_t round) const {
    return memory_.get() + (round % windows() * tuning::window_bytes);
  }
  /// The elements of a block whose array is strided pass through here.
  [[nodiscard]] std::byte* elements() const {
    return memory_.get() + (windows() * tuning::window_bytes);
  }
  [[nodiscard]] endpoint end() const {
    return {memory_kind::device, side_.device(), address_of(memory_.get())};
  }

  [[nodiscard]] bound_stream side() const { return {side_.device(), side_.get()}; }
  /// For recording when a round's kernels have packed or unpacked its window.
  [[nodiscard]] CUevent_st* passed(std::size_t round) const {
    return passed_[round % windows()].get();
  }

 private:
  friend class workspace_lease;

  std::shared_ptr<std::byte> memory_;
  stream side_;
  std::deque<pooled_event> passed_;
  pooled_event last_use_;
  std::uint64_t last_stream_ = 0;
  /// The thread that has the lease, if there is one.
  std::thread::id lessee_;
};

enum class workspace_use {
  once,
  /// A new workspace has many windows if there is room, and any is kept for the next lease.
  restoring,
};

/// One stream's turn with a workspace. Its work follows the previous turn's, and must be in that
/// stream, or joined to it, when the lease ends.
class workspace_lease {
 public:
  /// Waits only while other threads have all of the device's.
  workspace_lease(bound_stream stream, workspace_use use);
  /// Waits while another thread has that one, and throws if this thread has it.
  workspace_lease(bound_stream stream, std::shared_ptr<workspace> wanted);
  workspace_lease(const workspace_lease&) = delete;
  workspace_lease& operator=(const workspace_lease&) = delete;
  ~workspace_lease();

  /// Null if the device has no room for one.
  [[nodiscard]] const std::shared_ptr<workspace>& get() const { return space_; }

 private:
  bool try_to_take(workspace_use use);
  void follow_last_use();
  void give_back();

  bound_stream stream_;
  std::shared_ptr<workspace> space_;
};

/// Frees the workspaces that are kept, each once its work has ended.
void drop_workspaces();

}  // namespace hostlink::detail
