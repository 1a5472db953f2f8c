#pragma once

#include <hostlink/pinned_buffer.hpp>
#include <hostlink/pool.hpp>

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "driver/pooled_event.hpp"
#include "memory/block_list.hpp"
#include "memory/pinned_region.hpp"

namespace hostlink::detail {

/// The pool behind `pinned_buffer`. Thread-safe, and its lock is never held across a driver call.
class pinned_pool {
 public:
  static pinned_pool& get();

  void* allocate(std::size_t bytes, const pinned_options& options);
  void release(void* pointer, std::size_t bytes);
  /// For a block that other libraries' copies on `device` may still use. It makes no CUDA call, so
  /// the block stays out of the pool until `reclaim` or `trim`.
  void release_after_device(void* pointer, std::size_t bytes, int device);
  /// Releases those of such blocks whose device has done the work that it had at some time since.
  /// Asking the device breaks a graph capture there.
  void reclaim(bool waits);
  /// Unpins the regions that are wholly free, and returns their bytes.
  std::size_t trim();
  pool_statistics statistics();

  /// One step toward `bytes` more under the limit: unpins what is free, or else waits for a
  /// dropped buffer's copies. Returns false when nothing more can be done.
  bool make_room(std::size_t bytes);

 private:
  struct awaiting_block {
    void* pointer;
    std::size_t bytes;
    int device;
    std::shared_ptr<pooled_event> fence{};
  };

  pinned_pool();
  std::byte* take(std::size_t bytes, int group);
  std::byte* grow(std::size_t bytes, int group, int device, bool write_combined);

  std::vector<int> node_of_device_;
  std::mutex mutex_;
  std::size_t deferred_bytes_ = 0;  // Of dropped blocks that copies still hold.
  std::list<awaiting_block> awaiting_;
  block_list blocks_;
  std::map<std::byte*, std::unique_ptr<pinned_region>> regions_;
};

}  // namespace hostlink::detail
