#include "memory/host_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/bytes.hpp"
#include "base/numa.hpp"
#include "base/parallel.hpp"
#include "base/tuning.hpp"
#include "memory/array_memory.hpp"

namespace hostlink::detail {

std::size_t page_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::byte* map_aligned(std::size_t bytes, int file) {
  constexpr int access = PROT_READ | PROT_WRITE;
  if (file >= 0) {
    // The kernel may align it by itself, and must for huge pages from the reserve.
    void* plain = mmap(nullptr, bytes, access, MAP_SHARED, file, 0);
    if (plain == MAP_FAILED) return nullptr;
    if (bytes < huge_page_bytes || address_of(plain) % huge_page_bytes == 0) {
      return static_cast<std::byte*>(plain);
    }
    munmap(plain, bytes);
  }
  // Map more than is needed, and cut off both ends.
  void* mapped = mmap(nullptr, bytes + huge_page_bytes, file < 0 ? access : PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t head = round_up(address_of(mapped), huge_page_bytes) - address_of(mapped);
  std::byte* start = static_cast<std::byte*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(start + bytes, huge_page_bytes - head);
  if (file >= 0 && mmap(start, bytes, access, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    return nullptr;
  }
  return start;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
bool looks_untouched(address_range memory) {
  const std::uintptr_t middle = (memory.begin + (memory.size() / 2)) / page_bytes() * page_bytes();
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(middle), 1, &resident) == 0 && (resident & 1) == 0;
}

// MADV_POPULATE_WRITE would hold the lock that starting a thread, or any mapping, needs.
void fault_in(address_range memory) {
  for (std::uintptr_t at = memory.begin; at < memory.end; at = (at | (page_bytes() - 1)) + 1) {
    __atomic_fetch_or(reinterpret_cast<volatile unsigned char*>(at), 0, __ATOMIC_RELAXED);
  }
}
// NOLINTEND(performance-no-int-to-ptr)

void fault_in_parallel(address_range memory) {
  const std::uintptr_t start = memory.begin / huge_page_bytes * huge_page_bytes;
  in_parallel(memory.end - start, [&](std::size_t first, std::size_t bytes) {
    fault_in({std::max(memory.begin, start + first), start + first + bytes});
  });
}

void prefer_huge_pages(std::span<std::byte> memory) {
  const std::size_t head =
      round_up(address_of(memory.data()), huge_page_bytes) - address_of(memory.data());
  if (memory.size() < head + huge_page_bytes) return;
  std::byte* start = memory.data() + head;
  const std::size_t size = (memory.size() - head) / huge_page_bytes * huge_page_bytes;
  if (looks_untouched(address_range::of(start, size))) madvise(start, size, MADV_HUGEPAGE);
}

void discard_pages(std::span<std::byte> memory) {
  const std::size_t head =
      round_up(address_of(memory.data()), page_bytes()) - address_of(memory.data());
  if (memory.size() <= head) return;
  madvise(memory.data() + head, (memory.size() - head) / page_bytes() * page_bytes(),
          MADV_DONTNEED);
}

void populate_shared(std::span<std::byte> memory, int node) {
  constexpr int collapse_advice = 25;  // From Linux 6.1, which the C library's headers may predate.
  place_near(node, memory.data(), memory.size());
  const auto populate = [&](std::size_t start, std::size_t length) {
    const auto touch = [&](std::size_t at) { *static_cast<volatile std::byte*>(&memory[at]) = {}; };
    touch(start);
    // Most systems give shared memory huge pages only on this request.
    if (length == huge_page_bytes) madvise(&memory[start], length, collapse_advice);
    for (std::size_t at = start; at < start + length; at += page_bytes()) touch(at);
  };
  in_parallel(memory.size(), populate, node);
}

host_pages::host_pages(std::size_t bytes, int node)
    : size_(round_up(bytes, page_bytes())), data_(map_aligned(size_)), node_(node) {
  // Under a limit on address space, memory that is only kept for reuse must make room.
  if (data_ == nullptr && trim_recycled_host() > 0) data_ = map_aligned(size_);
  if (data_ == nullptr) throw std::bad_alloc();
  madvise(data_, size_, MADV_HUGEPAGE);
  place_near(node, data_, size_);
}

host_pages::host_pages(std::span<std::byte> mapped, int node)
    : size_(mapped.size()), data_(mapped.data()), node_(node) {}

host_pages::host_pages(host_pages&& other) noexcept
    : size_(std::exchange(other.size_, 0)), data_(other.data_), node_(other.node_) {}

host_pages::~host_pages() {
  if (size_ > 0) munmap(data_, size_);
}

host_pages host_pages::split_off(std::size_t bytes) {
  const std::span front(data_, round_up(bytes, huge_page_bytes));
  const std::size_t kept = round_up(bytes, page_bytes());
  const host_pages unused(front.subspan(kept), node_);
  data_ += front.size();
  size_ -= front.size();
  return {front.first(kept), node_};
}

void host_pages::keep_from_children() { madvise(data_, size_, MADV_DONTFORK); }

void host_pages::share_with_children() {
  constexpr int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(data_, size_, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED)
    throw std::bad_alloc();
  madvise(data_, size_, MADV_HUGEPAGE);
  populate_shared({data_, size_}, node_);
}

void host_pages::touch() {
  const auto touch_part = [&](std::size_t start, std::size_t bytes) {
    for (std::size_t at = start; at < start + bytes; at += page_bytes()) {
      *static_cast<volatile std::byte*>(data_ + at) = std::byte{0};
    }
  };
  in_parallel(size_, touch_part, node_);
}

}  // namespace hostlink::detail
