#include "io/read_checks.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/crc32.hpp"
#include "base/parallel.hpp"
#include "base/tuning.hpp"
#include "base/waiting.hpp"

namespace hostlink::detail {

read_checks::read_checks(std::vector<summed_range> ranges) : ranges_(std::move(ranges)) {
  std::erase_if(ranges_, [](const summed_range& each) { return each.size == 0; });
  std::ranges::sort(ranges_, {}, &summed_range::offset);
  tallies_.resize(ranges_.size());
}

std::vector<read_checks::interval> read_checks::tally::unclaimed_within(interval part) const {
  std::vector<interval> gaps;
  auto next = claimed.upper_bound(part.begin);
  if (next != claimed.begin()) part.begin = std::max(part.begin, std::prev(next)->second);
  for (; next != claimed.end() && next->first < part.end; ++next) {
    gaps.push_back({std::exchange(part.begin, next->second), next->first});
  }
  if (part.begin < part.end) gaps.push_back(part);
  return gaps;
}

void read_checks::tally::claim(interval part) {
  auto next = claimed.upper_bound(part.begin);
  if (next != claimed.begin() && std::prev(next)->second >= part.begin) --next;
  for (; next != claimed.end() && next->first <= part.end; next = claimed.erase(next)) {
    part = {std::min(part.begin, next->first), std::max(part.end, next->second)};
  }
  claimed.emplace(part.begin, part.end);
}

void read_checks::note(std::uint64_t offset, std::span<const std::byte> bytes) {
  const std::uint64_t end = offset + bytes.size();
  for (const summed_range& each : overlapping(ranges_, offset, end)) {
    const std::uint64_t from = std::max(offset, each.offset);
    const std::uint64_t to = std::min(end, each.end());
    // A column's many short reads would each leave an interval. The range is read whole instead.
    if (bytes.size() < array_file::block_bytes && to - from < each.size) continue;
    const auto index = static_cast<std::size_t>(&each - ranges_.data());
    if (!is_left_to_others(index)) sum(index, from, bytes.subspan(from - offset, to - from));
  }
}

bool read_checks::is_left_to_others(std::size_t index) {
  const std::lock_guard lock(mutex_);
  return tallies_[index].whole_crc || !tallies_[index].summed_elsewhere.expired();
}

std::shared_ptr<const void> read_checks::leave_unsummed(std::uint64_t offset, std::uint64_t size) {
  const std::span some = overlapping(ranges_, offset, offset + size);
  if (some.size() != 1 || some[0].offset != offset || some[0].size != size) return nullptr;
  const std::lock_guard lock(mutex_);
  tally& own = tallies_[some.data() - ranges_.data()];
  if (own.whole_crc || own.summed_bytes == size) return nullptr;
  std::shared_ptr turn = own.summed_elsewhere.lock();
  if (!turn) own.summed_elsewhere = turn = std::make_shared<bool>();
  return turn;
}

void read_checks::note_sum(std::uint64_t offset, std::uint32_t crc) {
  const summed_range& range = overlapping(ranges_, offset, offset + 1).front();
  const std::lock_guard lock(mutex_);
  std::optional<std::uint32_t>& known = tallies_[&range - ranges_.data()].whole_crc;
  if (!known || crc != range.crc) known = crc;  // Of two readers, one that saw damage decides.
}

void read_checks::sum(std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes) {
  tally& own = tallies_[index];
  const interval all{offset, offset + bytes.size()};
  std::unique_lock lock(mutex_);
  const std::vector<interval> fresh = own.unclaimed_within(all);
  if (fresh.empty()) return;
  own.claim(all);
  lock.unlock();
  std::uint32_t crc = 0;
  std::uint64_t count = 0;
  for (const auto [begin, end] : fresh) {
    crc ^= crc32_share(bytes.subspan(begin - offset, end - begin), ranges_[index].end() - end);
    count += end - begin;
  }
  lock.lock();
  own.crc ^= crc;
  own.summed_bytes += count;
}

std::vector<std::pair<std::size_t, read_checks::interval>> read_checks::unread_of(
    std::span<const summed_range> some) {
  std::vector<std::pair<std::size_t, interval>> pieces;
  const std::lock_guard lock(mutex_);
  for (const summed_range& each : some) {
    const auto index = static_cast<std::size_t>(&each - ranges_.data());
    if (tallies_[index].whole_crc) continue;
    for (auto [begin, end] : tallies_[index].unclaimed_within({each.offset, each.end()})) {
      for (; begin < end; begin += tuning::checked_piece_bytes) {
        pieces.emplace_back(index,
                            interval{begin, std::min(end, begin + tuning::checked_piece_bytes)});
      }
    }
  }
  return pieces;
}

std::vector<summed_range> read_checks::damaged_within(const array_file& file, std::uint64_t offset,
                                                      std::uint64_t size,
                                                      std::atomic<std::size_t>* read_bytes) {
  const std::span some = overlapping(ranges_, offset, offset + size);
  const std::vector pieces = unread_of(some);
  std::uint64_t unread = 0;
  for (const auto& [index, piece] : pieces) unread += piece.end - piece.begin;
  const auto read_piece = [&](std::size_t at) {
    thread_local std::vector<std::byte> buffer(tuning::checked_piece_bytes);
    const auto [index, piece] = pieces[at];
    const std::span bytes = std::span(buffer).first(piece.end - piece.begin);
    file.read(piece.begin, bytes);
    sum(index, piece.begin, bytes);
    if (read_bytes != nullptr) *read_bytes += bytes.size();
  };
  try_each_in_parallel(pieces.size(), read_piece, 1 + (unread / tuning::bytes_per_started_thread));
  std::vector<summed_range> damaged;
  for (const summed_range& each : some) {
    const tally& own = tallies_[&each - ranges_.data()];
    // Another thread may still be summing what it has read.
    wait_until([&](const backoff&) {
      const std::lock_guard lock(mutex_);
      if (!own.whole_crc && own.summed_bytes < each.size) return poll_result::stalled;
      if (own.whole_crc.value_or(own.crc) != each.crc) damaged.push_back(each);
      return poll_result::finished;
    });
  }
  return damaged;
}

std::string damage_text(const summed_range& range) {
  if (range.name.empty()) return "It is damaged: its checksum is wrong.";
  return text("Tensor {} is damaged: its checksum is wrong.", excerpt(range.name));
}

}  // namespace hostlink::detail
