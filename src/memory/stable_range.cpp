#include "memory/stable_range.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <set>

#include "base/process.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {
namespace {

struct stable_ranges {
  struct known {
    std::uintptr_t begin;
    std::weak_ptr<stable_range> range;
  };

  std::mutex mutex;
  std::map<std::uintptr_t, known> by_end;
};

stable_ranges& reservations() {
  static auto* const instance = new stable_ranges;
  return *instance;
}

/// While this is 0, a copy does not look its ends up.
std::atomic<std::size_t> unmapped_pieces{0};

}  // namespace

void require_stable_memory(int device) {
  if (const auto cause = driver::get().why_not(device, capability::virtual_memory)) {
    throw error(errc::unsupported,
                text("Stable memory needs CUDA's virtual memory calls, which device {} lacks. {} "
                     "Ordinary memory can still be parked, and changes its address.",
                     device, *cause));
  }
}

stable_range::stable_range(int device, std::size_t bytes) : device_(device), size_(bytes) {
  require_stable_memory(device);
  const std::size_t page = driver::get().mapping_granularity(device);
  reserved_bytes_ = round_up(bytes, page);
  if (reserved_bytes_ < bytes) {
    throw error(errc::out_of_device_memory, text("No device has {} bytes.", bytes));
  }
  piece_bytes_ = round_up(tuning::stable_piece_bytes, page);
  data_ = driver::get().reserve(device, reserved_bytes_);
  pieces_.resize(ceil_div(reserved_bytes_, piece_bytes_));
  unmapped_pieces += pieces_.size();
}

std::shared_ptr<stable_range> stable_range::make(int device, std::size_t bytes) {
  std::shared_ptr<stable_range> made(new stable_range(device, bytes));
  made->map(made->addresses(), {});
  const std::lock_guard lock(reservations().mutex);
  reservations().by_end[made->addresses().end] = {made->addresses().begin, made};
  return made;
}

std::shared_ptr<stable_range> stable_range::at(std::uintptr_t address) {
  const std::lock_guard lock(reservations().mutex);
  const auto found = reservations().by_end.upper_bound(address);
  const bool within = found != reservations().by_end.end() && found->second.begin <= address;
  return within ? found->second.range.lock() : nullptr;
}

std::vector<std::shared_ptr<stable_range>> stable_range::all() {
  std::vector<std::shared_ptr<stable_range>> alive;
  const std::lock_guard lock(reservations().mutex);
  for (const auto& [end, each] : reservations().by_end) {
    if (auto range = each.range.lock()) alive.push_back(std::move(range));
  }
  return alive;
}

stable_range::~stable_range() {
  process::clean_up([&] {
    std::unique_lock lock(reservations().mutex);
    reservations().by_end.erase(addresses().end);
    lock.unlock();
    if (mapped_bytes() > 0) driver::get().wait_for_device(device_);
    unmap(addresses());
    unmapped_pieces -= pieces_.size();
    driver::get().unreserve(device_, {data_, reserved_bytes_});
  });
}

std::vector<std::span<std::byte>> stable_range::runs_in(address_range part, bool mapped) const {
  std::vector<std::span<std::byte>> runs;
  if (part.begin >= part.end) return runs;
  const std::size_t end = std::min(part.end - address_of(data_), reserved_bytes_);
  for (std::size_t at = (part.begin - address_of(data_)) / piece_bytes_ * piece_bytes_; at < end;
       at += piece_bytes_) {
    if ((pieces_[at / piece_bytes_] != piece::unmapped) != mapped) continue;
    if (runs.empty() || runs.back().data() + runs.back().size() != data_ + at) {
      runs.emplace_back(data_ + at, 0);
    }
    runs.back() = {runs.back().data(), data_ + std::min(at + piece_bytes_, reserved_bytes_)};
  }
  return runs;
}

address_range stable_range::inner_of(address_range part) const {
  const std::uintptr_t base = address_of(data_);
  return {base + round_up(part.begin - base, piece_bytes_),
          part.end < addresses().end ? part.end - ((part.end - base) % piece_bytes_)
                                     : base + reserved_bytes_};
}

bool stable_range::is_joined(std::uintptr_t address) const {
  const std::size_t offset = address - address_of(data_);
  return offset < reserved_bytes_ && pieces_[offset / piece_bytes_] == piece::joined;
}

void stable_range::note(std::span<std::byte> run, std::size_t bytes_in_each) {
  for (std::size_t at = 0; at < run.size(); at += piece_bytes_) {
    piece& each = pieces_[(address_of(run.data()) - address_of(data_) + at) / piece_bytes_];
    if (bytes_in_each == 0) {
      each = piece::unmapped;
      ++unmapped_pieces;
    } else {
      each = at % bytes_in_each == 0 ? piece::first : piece::joined;
      --unmapped_pieces;
    }
  }
}

std::vector<std::span<std::byte>> stable_range::mapped_runs() const {
  const std::lock_guard lock(mutex_);
  return runs_in(addresses(), true);
}

std::size_t stable_range::mapped_bytes() const {
  std::size_t total = 0;
  for (const std::span run : mapped_runs()) total += run.size();
  return total;
}

bool stable_range::is_mapped(address_range part) const {
  const std::lock_guard lock(mutex_);
  return runs_in(part, false).empty();
}

std::vector<address_range> stable_range::map(address_range part, address_range joined) {
  if (joined.begin >= joined.end) joined = {part.end, part.end};
  const std::size_t joined_bytes = piece_bytes_ * tuning::joined_stable_pieces;
  const std::array<std::pair<address_range, std::size_t>, 3> shares{
      {{{part.begin, joined.begin}, piece_bytes_},
       {joined, joined_bytes},
       {{joined.end, part.end}, piece_bytes_}}};
  const std::lock_guard lock(mutex_);
  std::vector<address_range> added;
  try {
    for (const auto& [share, bytes_in_each] : shares) {
      for (const std::span run : runs_in(share, false)) {
        driver::get().map(device_, run, bytes_in_each);
        note(run, bytes_in_each);
        added.push_back(address_range::of(run.data(), run.size()));
      }
    }
  } catch (...) {
    for (const address_range each : added) process::clean_up([&] { unmap_runs(each); });
    throw;
  }
  return added;
}

std::size_t stable_range::unmap_runs(address_range pieces) {
  std::size_t freed = 0;
  for (const std::span run : runs_in(pieces, true)) {
    driver::get().unmap(device_, run);
    note(run, 0);
    freed += run.size();
  }
  return freed;
}

std::size_t stable_range::unmap(address_range part) {
  address_range inner = inner_of(part);
  const std::lock_guard lock(mutex_);
  while (inner.begin < inner.end && is_joined(inner.begin)) inner.begin += piece_bytes_;
  while (inner.begin < inner.end && is_joined(inner.end)) inner.end -= piece_bytes_;
  return unmap_runs(inner);
}

bool is_unmapped(address_range part) {
  if (unmapped_pieces.load(std::memory_order_relaxed) == 0) return false;
  const auto range = stable_range::at(part.begin);
  return range && !range->is_mapped(part);
}

void unmap_stable(std::span<const address_range> parts) {
  std::set<int> idle;
  for (const address_range part : parts) {
    const auto range = stable_range::at(part.begin);
    if (!range) continue;  // Its owner has dropped it since.
    // Unlike freeing, unmapping does not wait for the kernels that use the memory.
    if (idle.insert(range->device()).second) driver::get().wait_for_device(range->device());
    range->unmap(part);
  }
}

}  // namespace hostlink::detail
