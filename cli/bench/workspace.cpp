#include "bench/workspace.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <random>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "driver/driver.hpp"

namespace hostlink::cli {

using detail::driver;
using detail::in_parallel;

workspace::workspace(int device, std::size_t bytes)
    : device_(device),
      size_(bytes),
      first_({.device = device}),
      second_({.device = device}),
      device_src_(bytes, {.device = device}),
      device_dst_(bytes, {.device = device}),
      pageable_src_(bytes, detail::no_node),
      pageable_dst_(bytes, detail::no_node),
      pinned_src_(allocate_pinned()),
      pinned_dst_(allocate_pinned()) {
  // Ordinary small pages, as most programs have.
  for (detail::host_pages* pages : {&pageable_src_, &pageable_dst_}) {
    madvise(pages->data(), pages->size(), MADV_NOHUGEPAGE);
    pages->touch();
  }
}

workspace::plain_pinned workspace::allocate_pinned() const {
  constexpr auto kind = detail::allocation_kind::pinned;
  return {static_cast<std::byte*>(driver::get().allocate(device_, kind, size_)),
          [device = device_](std::byte* pointer) {
            detail::process::clean_up([&] { driver::get().free(device, kind, pointer); });
          }};
}

void workspace::plain_copy(void* dst, const void* src, std::size_t bytes, const stream& in) const {
  driver::get().copy({device_, in.get()}, dst, src, bytes);
}

void workspace::plain_sync(const stream& in) const {
  driver::get().sync_stream({device_, in.get()});
}

void workspace::copy_by_kernel(void* dst, const void* src, std::size_t bytes,
                               CUstream_st* in) const {
  driver::get().move_strided({device_, in}, detail::contiguous_part(dst, src, bytes), {});
}

std::size_t workspace::fill_at_random() {
  in_parallel(size_, [&](std::size_t offset, std::size_t bytes) {
    std::mt19937_64 random(offset);
    for (std::size_t at = 0; at < bytes; at += sizeof(std::uint64_t)) {
      const std::uint64_t word = random();
      std::memcpy(pageable_src_.data() + offset + at, &word, std::min(sizeof word, bytes - at));
    }
  });
  spread_data();
  return size_;
}

std::size_t workspace::fill_from(std::istream& file) {
  std::byte* data = pageable_src_.data();
  file.read(reinterpret_cast<char*>(data), static_cast<std::streamsize>(size_));
  const auto bytes = static_cast<std::size_t>(file.gcount());
  for (std::size_t filled = bytes; filled > 0 && filled < size_; filled *= 2) {
    std::memcpy(data + filled, data, std::min(filled, size_ - filled));
  }
  spread_data();
  return bytes;
}

void workspace::spread_data() {
  in_parallel(size_, [&](std::size_t offset, std::size_t bytes) {
    std::memcpy(pinned_src_.get() + offset, pageable_src_.data() + offset, bytes);
  });
  plain_copy(device_src_.data(), pinned_src_.get(), size_, first_);
  plain_sync(first_);
}

workspace::ends workspace::ends_of(flow what, method how) {
  const bool pinned = how == method::cuda_pinned;
  if (what == flow::upload) {
    return {device_dst_.data(), pinned ? pinned_src_.get() : pageable_src_.data()};
  }
  if (what == flow::download) {
    return {pinned ? pinned_dst_.get() : pageable_dst_.data(), device_src_.data()};
  }
  return {device_dst_.data(), device_src_.data()};
}

void workspace::spoil(flow what, method how, std::size_t bytes) {
  std::byte* host = what == flow::download ? ends_of(what, how).dst : pinned_dst_.get();
  in_parallel(bytes, [&](std::size_t offset, std::size_t part) {
    const std::byte* source = pageable_src_.data() + offset;
    std::transform(source, source + part, host + offset, std::bit_not());
  });
  if (what == flow::download) return;
  plain_copy(device_dst_.data(), host, bytes, first_);
  plain_sync(first_);
}

std::optional<std::size_t> workspace::find_wrong_byte(flow what, method how, std::size_t bytes) {
  const std::byte* result = ends_of(what, how).dst;
  if (what != flow::download) {
    plain_copy(pinned_dst_.get(), result, bytes, first_);
    plain_sync(first_);
    result = pinned_dst_.get();
  }
  constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  std::atomic<std::size_t> wrong{none};
  in_parallel(bytes, [&](std::size_t offset, std::size_t part) {
    const std::byte* source = pageable_src_.data() + offset;
    if (std::memcmp(source, result + offset, part) == 0) return;
    wrong = std::mismatch(source, source + part, result + offset).second - result;
  });
  return wrong == none ? std::nullopt : std::optional(wrong.load());
}

}  // namespace hostlink::cli
