#include "plan/new_pages.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "memory/host_pages.hpp"

namespace hostlink::detail {
namespace {

/// A segment's destination if it lies in `untouched`, or else an empty range.
address_range untouched_dst(const segment& each, std::span<const address_range> untouched) {
  const address_range dst = each.dense_pageable_dst();
  const auto holder = std::ranges::upper_bound(untouched, dst.begin, {}, &address_range::end);
  return holder != untouched.end() && holder->contains(dst) ? dst : address_range{};
}

void join(std::vector<address_range>& ranges, address_range next) {
  if (!ranges.empty() && ranges.back().end == next.begin) {
    ranges.back().end = next.end;
  } else if (next.size() > 0) {
    ranges.push_back(next);
  }
}

void add_pages(std::vector<new_pages::page>& pages, const segment& each, address_range dst) {
  const std::size_t unit = each.layout ? unit_bytes(*each.layout, side::dst) : 1;
  const std::size_t packed_unit = each.layout ? unit_bytes(*each.layout, each.packed_like()) : 1;
  for (std::size_t first = 0, count = dst.size() / unit; first < count;) {
    const std::uintptr_t at = dst.begin + (first * unit);
    const std::size_t to_next_page = ceil_div(huge_page_bytes - (at % huge_page_bytes), unit);
    const std::size_t last = std::min(count, first + to_next_page);
    if (pages.empty() || pages.back().parts[0].begin / huge_page_bytes != at / huge_page_bytes) {
      pages.push_back({each.offset + (first * packed_unit)});
    }
    pages.back().end = each.offset + (last * packed_unit);
    join(pages.back().parts, {at, dst.begin + (last * unit)});
    first = last;
  }
}

class faulting_first final : public host_work {
 public:
  faulting_first(std::shared_ptr<const host_work> copy, std::shared_ptr<const new_pages> pages)
      : copy_(std::move(copy)), pages_(std::move(pages)) {}

  void run(std::size_t offset, std::byte* slot, std::size_t bytes) const override {
    pages_->await(offset, bytes);
    copy_->run(offset, slot, bytes);
  }

  [[nodiscard]] std::size_t max_piece_bytes() const override { return copy_->max_piece_bytes(); }

 private:
  std::shared_ptr<const host_work> copy_;
  std::shared_ptr<const new_pages> pages_;
};

}  // namespace

bool new_pages::fault_in_next() const {
  const std::size_t next = claimed_.fetch_add(1, std::memory_order_relaxed);
  if (next >= pages_.size()) return false;
  for (const address_range part : pages_[next].parts) fault_in(part);
  present_[next].store(true, std::memory_order_release);
  return true;
}

void new_pages::await(std::size_t offset, std::size_t bytes) const {
  const auto first = std::ranges::upper_bound(pages_, offset, {}, &page::end);
  for (std::size_t at = first - pages_.begin(); at < size() && pages_[at].begin < offset + bytes;
       ++at) {
    while (!present_[at].load(std::memory_order_acquire)) {
      const bool untaken = claimed_.load(std::memory_order_relaxed) <= at;
      // Spinning would take the CPU from a thread that faults.
      if (!untaken || !fault_in_next()) std::this_thread::sleep_for(tuning::page_nap);
    }
  }
}

std::vector<address_range> untouched_among(const segment_list& segments,
                                           std::span<const address_range> untouched) {
  std::vector<address_range> found;
  if (untouched.empty()) return found;
  for (const segment& each : segments) join(found, untouched_dst(each, untouched));
  return found;
}

void fault_in_as_it_goes(leg& staged, std::span<const address_range> untouched) {
  if (untouched.empty()) return;
  std::vector<new_pages::page> pages;
  for (const segment& each : *staged.segments) {
    const address_range dst = untouched_dst(each, untouched);
    if (each.layout && !is_packed(*each.layout, side::dst)) {
      join(staged.untouched, dst);
    } else {
      add_pages(pages, each, dst);
    }
  }
  if (pages.empty()) return;
  staged.pages = std::make_shared<new_pages>(std::move(pages));
  staged.work.host = std::make_shared<faulting_first>(staged.work.host, staged.pages);
}

}  // namespace hostlink::detail
