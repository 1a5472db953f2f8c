#pragma once

#include <hostlink/stash.hpp>

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "store/held_memory.hpp"

namespace hostlink::detail {

/// Blocks of host memory that come back when their values are dropped, since pinning a new one
/// takes many times as long as filling it. Thread-safe.
class block_pool : public std::enable_shared_from_this<block_pool> {
 public:
  static std::shared_ptr<block_pool> make(int device, stash_memory memory);
  /// Frees the spare blocks of every pool, and returns their size.
  static std::size_t trim_all();

  /// The block may be larger, may outlive the pool, and may still have copies in flight.
  std::shared_ptr<const held_memory> take(std::size_t bytes);

 private:
  using block_map = std::multimap<std::size_t, std::unique_ptr<held_memory>>;

  block_pool(int device, stash_memory memory) : device_(device), memory_(memory) {}

  /// Null if no spare block suits. Then those that would make the pool too large are freed.
  std::unique_ptr<held_memory> reuse(std::size_t bytes);
  void give_back(std::unique_ptr<held_memory> block);
  std::size_t trim();

  int device_;
  stash_memory memory_;
  std::mutex mutex_;
  block_map spare_;
  std::size_t spare_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t most_used_bytes_ = 0;
};

}  // namespace hostlink::detail
