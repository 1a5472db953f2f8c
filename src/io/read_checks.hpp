#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "array/array_file.hpp"
#include "io/parsing.hpp"

namespace hostlink::detail {

/// Sums an open file's bytes as they are read, by any threads and in any order, to compare them
/// with the file's checksums. Each byte is summed once. Thread-safe.
class read_checks {
 public:
  /// The ranges lie within the file, clear of one another.
  explicit read_checks(std::vector<summed_range> ranges);

  void note(std::uint64_t offset, std::span<const std::byte> bytes);
  /// As `array_file` has them.
  [[nodiscard]] std::shared_ptr<const void> leave_unsummed(std::uint64_t offset,
                                                           std::uint64_t size);
  void note_sum(std::uint64_t offset, std::uint32_t crc);

  /// The ranges that overlap these bytes and have the wrong checksum. Whatever nobody has read of
  /// an overlapping range is read now from `file`, which adds its size to `read_bytes`.
  [[nodiscard]] std::vector<summed_range> damaged_within(
      const array_file& file, std::uint64_t offset, std::uint64_t size,
      std::atomic<std::size_t>* read_bytes = nullptr);

  [[nodiscard]] std::span<const summed_range> ranges() const { return ranges_; }

 private:
  struct interval {
    std::uint64_t begin;
    std::uint64_t end;
  };
  struct tally {
    /// The ends of the intervals that some thread has summed or is summing, by their beginnings.
    std::map<std::uint64_t, std::uint64_t> claimed;
    std::uint64_t summed_bytes = 0;
    std::uint32_t crc = 0;
    /// Alive while a reader sums the whole range by itself. Its result overrules the pieces'.
    std::weak_ptr<const void> summed_elsewhere;
    std::optional<std::uint32_t> whole_crc;

    [[nodiscard]] std::vector<interval> unclaimed_within(interval part) const;
    void claim(interval part);
  };

  [[nodiscard]] bool is_left_to_others(std::size_t index);
  void sum(std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes);
  /// What nobody has read of these ranges, in pieces, each with the index of its range.
  std::vector<std::pair<std::size_t, interval>> unread_of(std::span<const summed_range> some);

  std::vector<summed_range> ranges_;  // In the order of their offsets.
  std::mutex mutex_;
  std::vector<tally> tallies_;
};

/// Says that the range is damaged, in a message that follows a file's path.
std::string damage_text(const summed_range& range);

}  // namespace hostlink::detail
