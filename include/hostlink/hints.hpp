// Hints on where managed memory should be. They change speed, and never a result. A device that
// uses all of the process's memory takes them for ordinary memory too; a hint that a device cannot
// take changes nothing. They apply to whole pages. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <cstddef>
#include <optional>
#include <ranges>

namespace hostlink {

/// The host, or one device.
class location {
 public:
  static constexpr location host() noexcept { return location(std::nullopt); }
  static constexpr location device(int index) noexcept { return location(index); }

  /// Empty for the host.
  [[nodiscard]] constexpr std::optional<int> index() const noexcept { return index_; }
  bool operator==(const location&) const = default;

 private:
  explicit constexpr location(std::optional<int> index) noexcept : index_(index) {}

  std::optional<int> index_;
};

/// A buffer, a span, `{pointer, bytes}`, or the bytes that an array lies among.
struct HOSTLINK_API memory_range {
  memory_range(const array_ref& array);
  memory_range(const void* start, std::size_t size) noexcept : data(start), bytes(size) {}
  template <std::ranges::contiguous_range Range>
  memory_range(const Range& range)
      : data(std::ranges::data(range)),
        bytes(std::ranges::size(range) * sizeof(std::ranges::range_value_t<Range>)) {}

  const void* data;
  std::size_t bytes;
};

/// Migrates memory in stream order, and blocks until it has arrived.
HOSTLINK_API void prefetch_to(location where, memory_range memory, stream_ref stream = {});
/// Starts `prefetch_to`, without waiting for the stream.
HOSTLINK_API transfer prefetch_to_async(location where, memory_range memory,
                                        stream_ref stream = {});

enum class advice {
  read_mostly,         ///< Each reader keeps a copy, and a write discards the others.
  preferred_location,  ///< The memory stays there, and others reach it over the link if they can.
  accessed_by,         ///< It stays mapped there, so that no access from there faults.
};

/// The advice for a usual pattern. A recipe replaces all earlier advice.
enum class recipe {
  none,
  /// The device reads it where it is, with no fault. A prefetch or access counters may move it.
  host_writes_device_reads,
  /// It stays on the host, and the device writes over the link, so polling takes no fault.
  device_writes_host_polls,
  /// It stays on the host however often any device reads it, which access counters would change.
  keep_on_host,
};

// These do not block, and return whether the device took the hint. A location or device that is
// left out is the calling thread's current device; `read_mostly` has none.
HOSTLINK_API bool advise(memory_range memory, advice what,
                         std::optional<location> where = std::nullopt);
HOSTLINK_API bool remove_advice(memory_range memory, advice what,
                                std::optional<location> where = std::nullopt);
HOSTLINK_API bool advise(memory_range memory, recipe pattern,
                         std::optional<int> device = std::nullopt);

}  // namespace hostlink
