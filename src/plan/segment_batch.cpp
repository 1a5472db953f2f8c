// Batches of contiguous bytes.
#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "plan/batch.hpp"

namespace hostlink::detail {
namespace {

/// Asks the driver only about a range outside the allocations that it was last told of. It lives
/// for one call, since addresses are reused.
class classifier {
 public:
  explicit classifier(std::string_view name) : name_(name) {}

  endpoint operator()(const void* pointer, std::size_t bytes) {
    const address_range range = checked_range(pointer, bytes, name_);
    hull_ = {std::min(hull_.begin, range.begin), std::max(hull_.end, range.end)};
    if (allocation_.contains(range)) return known_;
    const endpoint found = ask_driver(pointer, range);
    const std::pair place(found.kind, found.device);
    mixed_ = mixed_ || place != place_.value_or(place);
    place_ = place;
    return found;
  }

  /// Whether all that it has seen is of one kind, and on one device.
  [[nodiscard]] bool saw_one_place() const { return !mixed_; }

  /// From the lowest byte that it has seen to the highest.
  [[nodiscard]] address_range hull() const { return hull_; }

 private:
  endpoint ask_driver(const void* pointer, address_range range) {
    const pointer_info info = driver::get().inspect(pointer);
    if (info.kind == memory_kind::pageable) return {};
    if (!info.allocation.contains(range)) return classify(pointer, range.size(), name_);
    allocation_ = info.allocation;
    return known_ = {info.kind, info.device, info.allocation.begin};
  }

  std::string_view name_;
  std::optional<std::pair<memory_kind, int>> place_;
  bool mixed_ = false;
  address_range hull_{UINTPTR_MAX, 0};
  address_range allocation_;
  endpoint known_;
};

/// By radix, since comparing them would take longer than the copy.
void sort_by_begin(std::vector<address_range>& ranges) {
  constexpr unsigned digit_bits = 8;
  constexpr std::uintptr_t digit = (1U << digit_bits) - 1;
  std::uintptr_t varying = 0;
  for (const address_range& each : ranges) varying |= each.begin ^ ranges.front().begin;
  std::vector<address_range> sorted(ranges.size());
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    std::array<std::size_t, digit + 2> starts{};
    for (const address_range& each : ranges) ++starts[((each.begin >> shift) & digit) + 1];
    for (std::size_t at = 1; at < starts.size(); ++at) starts[at] += starts[at - 1];
    for (const address_range& each : ranges) sorted[starts[(each.begin >> shift) & digit]++] = each;
    ranges.swap(sorted);
    varying &= ~(digit << shift);
  }
}

[[noreturn]] void refuse_overlap(std::span<const hostlink::segment> segments,
                                 std::uintptr_t address) {
  std::vector<std::string> parties;
  const address_range byte{address, address + 1};
  for (const bool written : {true, false}) {
    for (std::size_t index = 0; index < segments.size(); ++index) {
      const auto& [dst, src, bytes] = segments[index];
      if (bytes == 0 || !address_range::of(written ? dst : src, bytes).overlaps(byte)) continue;
      parties.push_back(text("{} {}", written ? "destination" : "source", index));
    }
  }
  refuse(text("In memory, {} and {} overlap. Copy through a second buffer.", parties.at(0),
              parties.at(1)));
}

/// Segments run in no particular order, so no destination may meet any other end.
void check_apart(std::span<const hostlink::segment> given, const segment_list& segments,
                 bool hulls_meet) {
  std::vector<address_range> written;
  written.reserve(segments.size());
  for (const segment& each : segments) written.push_back(address_range::of(each.dst, each.bytes));
  sort_by_begin(written);
  const auto clash = std::ranges::adjacent_find(written, &address_range::overlaps);
  if (clash != written.end()) refuse_overlap(given, clash[1].begin);
  for (std::size_t index = 0; hulls_meet && index < segments.size(); ++index) {
    const auto read = address_range::of(segments[index].src, segments[index].bytes);
    const auto next = std::ranges::upper_bound(written, read.begin, {}, &address_range::end);
    if (next != written.end() && next->overlaps(read))
      refuse_overlap(given, std::max(next->begin, read.begin));
  }
}

}  // namespace

segment make_segment(void* dst, const void* src, std::size_t bytes) {
  const address_range written = checked_range(dst, bytes, "destination");
  const address_range read = checked_range(src, bytes, "source");
  if (written.overlaps(read)) {
    refuse(
        text("The destination {} and the source {} overlap within the {} to copy. Copy through "
             "a second buffer.",
             static_cast<const void*>(dst), src, size_text(bytes)));
  }
  return {static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes,
          classify(dst, bytes, "destination"), classify(src, bytes, "source")};
}

batch make_batch(const segment& only) {
  return {{only},
          {{address_range::of(only.dst, only.bytes), address_range::of(only.src, only.bytes)}},
          only.bytes};
}

batch make_batch(std::span<const hostlink::segment> segments) {
  batch result;
  result.segments.reserve(segments.size());
  classifier destinations("destination");
  classifier sources("source");
  std::size_t bytes = 0;
  for (const hostlink::segment& each : segments) {
    if (each.bytes == 0) continue;
    bytes += each.bytes;
    try {
      append(result.segments,
             {static_cast<std::byte*>(each.dst), static_cast<const std::byte*>(each.src),
              each.bytes, destinations(each.dst, each.bytes), sources(each.src, each.bytes)});
    } catch (const error& failure) {
      if (failure.code() != errc::invalid_argument) throw;
      throw error(failure.code(),
                  text("In segment {}: {}", &each - segments.data(), failure.what()));
    }
  }
  if (result.segments.empty()) return result;
  check_apart(segments, result.segments, destinations.hull().overlaps(sources.hull()));
  result.held.touched = {destinations.hull(), sources.hull()};
  if (destinations.saw_one_place() && sources.saw_one_place()) result.alike_bytes = bytes;
  return result;
}

}  // namespace hostlink::detail
