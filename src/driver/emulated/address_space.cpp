#include "driver/emulated/address_space.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <span>

#include "base/text.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr std::align_val_t alignment{256};

memory_kind kind_made_by(allocation_kind kind) {
  if (kind == allocation_kind::device) return memory_kind::device;
  return kind == allocation_kind::managed ? memory_kind::managed : memory_kind::pinned;
}

error no_room(int device, std::size_t bytes) {
  return status_error(status::out_of_memory,
                      text("Allocating {} on device {}", size_text(bytes), device));
}

/// Zeroes memory that is being freed, so that a stale pointer no longer finds its values. Whole
/// pages are dropped, since most of a large allocation may never have been touched.
void spoil(std::span<std::byte> memory) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t begin = address_of(memory.data());
  const std::size_t head = std::min(memory.size(), round_up(begin, page) - begin);
  const std::size_t pages = (memory.size() - head) / page * page;
  explicit_bzero(memory.data(), head);
  madvise(memory.data() + head, pages, MADV_DONTNEED);
  explicit_bzero(memory.data() + head + pages, memory.size() - head - pages);
}

}  // namespace

const address_space::entry* address_space::first_overlapping(address_range range) const {
  const auto found = by_end_.upper_bound(range.begin);
  const bool overlaps = found != by_end_.end() && found->second.info.allocation.overlaps(range);
  return overlaps ? &found->second : nullptr;
}

pointer_info address_space::inspect(const void* pointer) {
  const std::lock_guard lock(mutex_);
  const entry* found = first_overlapping(address_range::of(pointer, 1));
  return found != nullptr ? found->info : pointer_info{};
}

std::size_t address_space::free_bytes(int device) {
  const std::lock_guard lock(mutex_);
  return device_capacity - std::min(device_capacity, used_by_device_[device]);
}

void* address_space::allocate(int device, allocation_kind kind, std::size_t bytes) {
  const std::size_t room = kind == allocation_kind::device ? free_bytes(device) : device_capacity;
  void* pointer = bytes <= room ? operator new(bytes, alignment, std::nothrow) : nullptr;
  if (pointer == nullptr) throw no_room(device, bytes);
  const auto range = address_range::of(pointer, bytes);
  const std::lock_guard lock(mutex_);
  by_end_[range.end] = {{kind_made_by(kind), device, range}};
  if (kind == allocation_kind::device) used_by_device_[device] += bytes;
  return pointer;
}

address_range address_space::erase(const void* pointer, bool registered) {
  const std::lock_guard lock(mutex_);
  const entry* found = first_overlapping(address_range::of(pointer, 1));
  if (found == nullptr || found->registered != registered ||
      found->info.allocation.begin != address_of(pointer)) {
    throw registered ? status_error(status::not_registered, "Unpinning")
                     : status_error(status::invalid_value, "Freeing memory");
  }
  const pointer_info& info = found->info;
  if (info.kind == memory_kind::device) used_by_device_[info.device] -= info.allocation.size();
  const address_range erased = info.allocation;
  by_end_.erase(erased.end);
  return erased;
}

void address_space::free(void* pointer) {
  spoil({static_cast<std::byte*>(pointer), erase(pointer, false).size()});
  operator delete(pointer, alignment);
}

void address_space::register_host(int device, const void* pointer, std::size_t bytes) {
  const auto range = address_range::of(pointer, bytes);
  const std::lock_guard lock(mutex_);
  if (const entry* other = first_overlapping(range)) {
    throw status_error(other->registered ? status::already_registered : status::invalid_value,
                       "Pinning");
  }
  by_end_[range.end] = {{memory_kind::pinned, device, range}, true};
}

void address_space::unregister_host(const void* pointer) { erase(pointer, true); }

std::byte* address_space::reserve(int device, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw no_room(device, bytes);
  const auto range = address_range::of(start, bytes);
  const std::lock_guard lock(mutex_);
  by_end_[range.end] = {{memory_kind::device, device, range}};
  return static_cast<std::byte*>(start);
}

void address_space::unreserve(std::span<std::byte> addresses) {
  const std::lock_guard lock(mutex_);
  by_end_.erase(address_of(addresses.data()) + addresses.size());
  munmap(addresses.data(), addresses.size());
}

void address_space::map(int device, std::span<std::byte> addresses) {
  if (addresses.size() > free_bytes(device) ||
      mprotect(addresses.data(), addresses.size(), PROT_READ | PROT_WRITE) != 0) {
    throw no_room(device, addresses.size());
  }
  const std::lock_guard lock(mutex_);
  used_by_device_[device] += addresses.size();
}

void address_space::unmap(int device, std::span<std::byte> addresses) {
  spoil(addresses);
  mprotect(addresses.data(), addresses.size(), PROT_NONE);
  const std::lock_guard lock(mutex_);
  used_by_device_[device] -= addresses.size();
}

memory_kind address_space::kind_of_end(address_range end) {
  const std::lock_guard lock(mutex_);
  const entry* found = first_overlapping(end);
  if (found == nullptr) return memory_kind::pageable;
  if (!found->info.allocation.contains(end)) throw status_error(status::invalid_value, "Copying");
  return found->info.kind;
}

std::size_t address_space::bytes_of(memory_kind kind) {
  const std::lock_guard lock(mutex_);
  std::size_t total = 0;
  for (const auto& [end, each] : by_end_) {
    if (each.info.kind == kind) total += each.info.allocation.size();
  }
  return total;
}

}  // namespace hostlink::detail
