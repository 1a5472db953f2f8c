#include "memory/stable_range.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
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
  mapped_.resize(ceil_div(reserved_bytes_, piece_bytes_));
  unmapped_pieces += mapped_.size();
}

std::shared_ptr<stable_range> stable_range::make(int device, std::size_t bytes) {
  std::shared_ptr<stable_range> made(new stable_range(device, bytes));
  made->map(made->addresses());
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
    unmapped_pieces -= mapped_.size();
    driver::get().unreserve(device_, {data_, reserved_bytes_});
  });
}

std::vector<std::span<std::byte>> stable_range::runs_in(address_range part, bool mapped) const {
  std::vector<std::span<std::byte>> runs;
  if (part.begin >= part.end) return runs;
  const std::size_t end = std::min(part.end - address_of(data_), reserved_bytes_);
  for (std::size_t at = (part.begin - address_of(data_)) / piece_bytes_ * piece_bytes_; at < end;
       at += piece_bytes_) {
    if (mapped_[at / piece_bytes_] != mapped) continue;
    if (runs.empty() || runs.back().data() + runs.back().size() != data_ + at) {
      runs.emplace_back(data_ + at, 0);
    }
    runs.back() = {runs.back().data(), data_ + std::min(at + piece_bytes_, reserved_bytes_)};
  }
  return runs;
}

void stable_range::note(std::span<std::byte> run, bool mapped) {
  const std::size_t count = ceil_div(run.size(), piece_bytes_);
  const auto first = (run.data() - data_) / static_cast<std::ptrdiff_t>(piece_bytes_);
  std::fill_n(mapped_.begin() + first, count, mapped);
  mapped ? unmapped_pieces -= count : unmapped_pieces += count;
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

std::vector<address_range> stable_range::map(address_range part) {
  const std::lock_guard lock(mutex_);
  const std::vector runs = runs_in(part, false);
  std::vector<address_range> added;
  try {
    for (const std::span run : runs) {
      driver::get().map(device_, run, piece_bytes_);
      added.push_back(address_range::of(run.data(), run.size()));
    }
  } catch (...) {
    for (const std::span run : std::span(runs).first(added.size())) {
      process::clean_up([&] { driver::get().unmap(device_, run); });
    }
    throw;
  }
  for (const std::span run : runs) note(run, true);
  return added;
}

std::size_t stable_range::unmap(address_range part) {
  const std::uintptr_t base = address_of(data_);
  part.begin = base + round_up(part.begin - base, piece_bytes_);
  if (part.end < addresses().end) part.end -= (part.end - base) % piece_bytes_;
  const std::lock_guard lock(mutex_);
  std::size_t freed = 0;
  for (const std::span run : runs_in(part, true)) {
    driver::get().unmap(device_, run);
    note(run, false);
    freed += run.size();
  }
  return freed;
}

bool is_unmapped(address_range part) {
  if (unmapped_pieces.load(std::memory_order_relaxed) == 0) return false;
  const auto range = stable_range::at(part.begin);
  return range && !range->is_mapped(part);
}

std::size_t unmap_stable(std::span<const address_range> parts) {
  std::set<int> idle;
  std::size_t freed = 0;
  for (const address_range part : parts) {
    const auto range = stable_range::at(part.begin);
    if (!range) continue;  // Its owner has dropped it since.
    // Unlike freeing, unmapping does not wait for the kernels that use the memory.
    if (idle.insert(range->device()).second) driver::get().wait_for_device(range->device());
    freed += range->unmap(part);
  }
  return freed;
}

}  // namespace hostlink::detail
