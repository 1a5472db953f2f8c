#include "saving/window_reader.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <utility>
#include <vector>

#include "array/array_file.hpp"
#include "base/numa.hpp"
#include "store/stored_values.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

/// Where host memory has the file's bytes from `begin` to `end` in one piece, or else null.
const std::byte* verbatim(std::span<const file_part> parts, std::uint64_t begin,
                          std::uint64_t end) {
  if (parts.empty() || parts.back().end() != end) return nullptr;
  const auto* start = static_cast<const std::byte*>(parts.front().array.data());
  std::uint64_t reached = begin;
  for (const file_part& each : parts) {
    if (each.offset != reached || !each.is_verbatim_on_host() ||
        address_of(each.array.data()) != address_of(start) + (reached - begin)) {
      return nullptr;
    }
    reached = each.end();
  }
  return start;
}

}  // namespace

std::byte* window_reader::buffer(bool for_device) {
  if (for_device && !pinned_) {
    try {
      // The pool aligns less than a direct write needs.
      pinned_.emplace(tuning::write_window_bytes + array_file::block_bytes,
                      pinned_options{.device = device_});
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_pinned_memory) throw;
      pinned_.emplace();
    }
  }
  if (pinned_ && !pinned_->empty()) {
    const std::uintptr_t start = address_of(pinned_->data());
    return last_buffer_ = pinned_->data() + (round_up(start, array_file::block_bytes) - start);
  }
  if (!pageable_) pageable_.emplace(tuning::write_window_bytes, no_node);
  return last_buffer_ = pageable_->data();
}

std::span<const std::byte> window_reader::own_copy_of(std::span<const std::byte> window) {
  std::byte* own = buffer(false);
  std::ranges::copy(window, own);
  return {own, window.size()};
}

stream_ref window_reader::stream_on(int device) {
  return streams_.try_emplace(device, stream_options{.device = device}).first->second;
}

std::span<const std::byte> window_reader::read(const file_plan& file, std::uint64_t begin,
                                               std::uint64_t end, bool aligned) {
  std::vector<file_part> parts = file.between(begin, end);
  for (file_part& each : parts) each.array = unwrapped(each.array);
  const std::byte* there = verbatim(parts, begin, end);
  if (there != nullptr && (!aligned || address_of(there) % array_file::block_bytes == 0)) {
    return {there, end - begin};
  }
  const auto on_device = [](const file_part& each) { return !each.where.on_host(); };
  std::byte* window = buffer(std::ranges::any_of(parts, on_device));
  std::map<int, std::pair<std::vector<array_ref>, std::vector<array_ref>>> by_device;
  std::byte* filled_to = window;
  for (const file_part& each : parts) {
    std::byte* place = window + (each.offset - begin);
    std::fill(filled_to, place, std::byte{0});
    filled_to = place + each.array.size_bytes();
    if (each.is_verbatim_on_host()) {
      std::copy_n(static_cast<const std::byte*>(each.array.data()), each.array.size_bytes(), place);
      continue;
    }
    auto& [dst, src] = by_device[on_device(each) ? each.where.device : device_];
    dst.push_back(as_in_file(each.array, place));
    src.push_back(each.array);
  }
  std::fill(filled_to, window + (end - begin), std::byte{0});
  for (const auto& [device, arrays] : by_device) {
    run(make_batch(arrays.first, arrays.second), stream_on(device));
  }
  return {window, end - begin};
}

}  // namespace hostlink::detail
