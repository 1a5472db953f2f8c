#pragma once

#include <cstddef>
#include <span>

#include "base/bytes.hpp"

namespace hostlink::detail {

std::size_t page_bytes();

/// Maps whole pages, anonymous or shared from the start of `file`, at an address that suits huge
/// pages. Null, with `errno` set, if the system refuses.
std::byte* map_aligned(std::size_t bytes, int file = -1);

/// Whether the page in the middle of some memory has yet to be faulted in.
bool looks_untouched(address_range memory);

/// For a caller's memory that is about to be written in full: if it looks untouched, it will be
/// faulted in on huge pages.
void prefer_huge_pages(std::span<std::byte> memory);

/// Gives the system the whole pages within some anonymous memory, which then read as zeros.
void discard_pages(std::span<std::byte> memory);

/// Faults memory in on the calling thread. Its contents stay as they are.
void fault_in(address_range memory);
/// `fault_in` on as many threads as the size pays for.
void fault_in_parallel(address_range memory);

/// Faults in a new shared map, on huge pages where the system allows, from `node`.
void populate_shared(std::span<std::byte> memory, int node);

/// Owns anonymous memory, on huge pages where the system allows.
class host_pages {
 public:
  /// Maps at least `bytes`, to come from `node` when touched. Throws `std::bad_alloc`.
  host_pages(std::size_t bytes, int node);
  host_pages(host_pages&& other) noexcept;
  host_pages(const host_pages&) = delete;
  host_pages& operator=(const host_pages&) = delete;
  ~host_pages();

  /// Gives up its first `bytes`, and the rest of the huge page in which they end. It must have
  /// whole huge pages.
  host_pages split_off(std::size_t bytes);

  /// Faults every page in, on as many threads as the size pays for.
  void touch();
  /// Leaves the memory out of forked children, so that a fork neither copies pinned pages nor, on
  /// older kernels, moves the parent off the pages that the device knows.
  void keep_from_children();
  /// Avoids both of those too, but forked children then have the same pages as their parent. It
  /// replaces the memory, and faults it in. Throws `std::bad_alloc`.
  void share_with_children();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  host_pages(std::span<std::byte> mapped, int node);

  std::size_t size_;
  std::byte* data_;
  int node_;
};

}  // namespace hostlink::detail
