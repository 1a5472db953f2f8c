#pragma once

#include <hostlink/spiller.hpp>

#include <cstdint>
#include <deque>
#include <list>
#include <mutex>

#include "memory/in_flight.hpp"
#include "store/block_pool.hpp"

namespace hostlink::detail {

/// What the copies of a `spiller` share. Thread-safe.
///
/// The host waits for the link here, and not the caller's stream. A host that ran ahead of the link
/// would have the device memory of a whole pass allocated at once.
class spilling {
 public:
  explicit spilling(const spiller_options& options);

  stored_array spill(const array_ref& from, stream_ref stream, memory_owner keep);
  void overwrite(const stored_array& stored, const array_ref& from, stream_ref stream,
                 memory_owner keep);
  std::vector<device_array> fetch(std::span<const stored_array> arrays,
                                  std::span<const stored_array> next, stream_ref stream,
                                  const device_allocator& allocator);
  void forget(const stored_array& stored);
  /// Waits for the oldest downloads, until those that remain are within either bound.
  void wait_until_within(std::size_t bytes, std::size_t arrays);

 private:
  struct download {
    transfer arrival;
    std::size_t bytes = 0;
    std::uint64_t number = 0;
  };
  struct upload {
    stored_array stored;
    std::uint64_t version = 0;
    device_array into;
    transfer arrival;
  };

  [[nodiscard]] bound_stream checked_stream(stream_ref stream) const;
  /// Values of that form in a block of the pool, which are yet to be written.
  array_ref blank_values(const array_ref& form);
  upload start_upload(const stored_array& stored, bound_stream after,
                      const device_allocator& allocator);

  spiller_options options_;
  stream up_;
  stream down_;
  std::shared_ptr<block_pool> blocks_;
  std::mutex mutex_;
  std::deque<download> downloads_;
  std::size_t download_bytes_ = 0;
  std::uint64_t download_count_ = 0;
  std::list<upload> ahead_;
};

}  // namespace hostlink::detail
