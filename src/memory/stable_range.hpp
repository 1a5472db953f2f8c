// Reserved device addresses, and the pieces of memory that are mapped there. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace hostlink::detail {

/// Throws `unsupported` unless the device has virtual memory.
void require_stable_memory(int device);

/// One reservation. Its memory comes and goes in pieces, so that a few bytes which must stay do not
/// keep the rest on the device.
class stable_range {
 public:
  /// Reserves the addresses, and maps them all.
  static std::shared_ptr<stable_range> make(int device, std::size_t bytes);
  /// Null for an address that is in no stable range.
  static std::shared_ptr<stable_range> at(std::uintptr_t address);
  static std::vector<std::shared_ptr<stable_range>> all();

  stable_range(const stable_range&) = delete;
  stable_range& operator=(const stable_range&) = delete;
  /// Waits for the device.
  ~stable_range();

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] address_range addresses() const { return address_range::of(data_, size_); }
  [[nodiscard]] std::vector<std::span<std::byte>> mapped_runs() const;
  [[nodiscard]] std::size_t mapped_bytes() const;
  [[nodiscard]] bool is_mapped(address_range part) const;

  /// Maps every piece that has any of `part`, or none. Returns the runs of pieces that are new.
  /// `part` will leave as a whole, so the pieces within it are joined, and take fewer driver calls.
  std::vector<address_range> map(address_range part) { return map(part, inner_of(part)); }
  /// Unmaps the pieces that lie wholly in `part`, as do any that they are joined to. No work may be
  /// using them. Returns their bytes.
  std::size_t unmap(address_range part);

 private:
  enum class piece : std::uint8_t { unmapped, first, joined };

  stable_range(int device, std::size_t bytes);

  std::vector<address_range> map(address_range part, address_range joined);
  /// The pieces that lie wholly in `part`.
  [[nodiscard]] address_range inner_of(address_range part) const;

  // These need `mutex_`.
  /// The runs of those pieces among `part`'s that are mapped, or that are not.
  [[nodiscard]] std::vector<std::span<std::byte>> runs_in(address_range part, bool mapped) const;
  /// Whether the piece at that address has the same memory as the one before it.
  [[nodiscard]] bool is_joined(std::uintptr_t address) const;
  std::size_t unmap_runs(address_range pieces);
  /// Records that `run` was mapped as allocations of that size, or for 0 that it was unmapped.
  void note(std::span<std::byte> run, std::size_t bytes_in_each);

  int device_;
  std::size_t size_;
  std::size_t reserved_bytes_;
  std::size_t piece_bytes_;
  std::byte* data_;
  mutable std::mutex mutex_;
  std::vector<piece> pieces_;
};

/// Whether `part` begins in a stable range, and lacks some of its memory.
bool is_unmapped(address_range part);

/// Waits for their devices, and unmaps the pieces that lie wholly in one of `parts`. Each part is
/// within one stable range.
void unmap_stable(std::span<const address_range> parts);

}  // namespace hostlink::detail
