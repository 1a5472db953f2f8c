#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace hostlink::detail {

/// A file that arrays are read from. Thread-safe. Its calls may block for long, and throw
/// `file_error`.
///
/// Such an array's address is its offset plus `origin`, where no memory is. So shapes, strides and
/// slices are worked out for it as for any other.
class array_file {
 public:
  /// A read can bypass the page cache if its offset, address and size are multiples of this.
  static constexpr std::size_t block_bytes = 4096;
  static constexpr std::uint64_t max_bytes = std::uint64_t{1} << 55;

  array_file() = default;
  array_file(const array_file&) = delete;
  array_file& operator=(const array_file&) = delete;
  virtual ~array_file() = default;

  [[nodiscard]] virtual const std::filesystem::path& path() const = 0;
  /// Empty unless a descriptor stays open whose bytes are this file's.
  [[nodiscard]] virtual const descriptor& opened() const = 0;

  /// Reads all of `dst`, but for what lies beyond the size that the file had when it was opened.
  virtual void read(std::uint64_t offset, std::span<std::byte> dst) const = 0;
  /// Whether reading at `offset` would go straight to a disk.
  [[nodiscard]] virtual bool reads_directly(std::uint64_t offset) const = 0;
  /// Throws if what was read may not be what the file held when it was opened.
  virtual void check_unchanged() const = 0;
  /// Whether `read` sums the bytes, so that they must come through it.
  [[nodiscard]] virtual bool has_checksums() const { return false; }
  /// Throws if the checksum of a tensor with any of these bytes is wrong. It first reads whatever
  /// nobody has read of such a tensor.
  virtual void check_intact(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {}
  /// For a reader that will sum one whole tensor itself. `read` passes over its bytes while the
  /// result lives. That is null unless exactly these bytes have a checksum that is yet to be
  /// checked.
  [[nodiscard]] virtual std::shared_ptr<const void> leave_unsummed(std::uint64_t /*offset*/,
                                                                   std::uint64_t /*size*/) const {
    return nullptr;
  }
  /// Takes that reader's CRC-32 of the tensor, by which `check_intact` then goes.
  virtual void note_sum(std::uint64_t /*offset*/, std::uint32_t /*crc*/) const {}

  /// An array that begins at `offset` in `file`, with `like`'s type, shape, strides and byte order.
  static array_ref place(array_ref like, std::shared_ptr<const array_file> file,
                         std::uint64_t offset) {
    like.data_ = address_at(offset);
    like.read_only_ = true;
    like.file_ = std::move(file);
    return like;
  }
  /// `other`, whose address is one of `array`'s file if that is in a file.
  static array_ref beside(const array_ref& array, const array_ref& other) {
    return array.in_file() ? place(other, array.file_, offset_of(other.data())) : other;
  }
  static const std::shared_ptr<const array_file>& of(const array_ref& array) { return array.file_; }

  static bool holds(const void* address) { return address_of(address) / max_bytes == 1; }
  static std::uint64_t offset_of(const void* address) { return address_of(address) - origin; }
  static std::byte* address_at(std::uint64_t offset) {
    return reinterpret_cast<std::byte*>(origin + offset);  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  static constexpr std::uint64_t origin = max_bytes;
};

}  // namespace hostlink::detail
