#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "array/array_file.hpp"
#include "store/held_array.hpp"
#include "store/held_memory.hpp"

namespace hostlink::detail {

/// One array's bytes off the GPU: raw or packed in host memory, or in a file. Thread-safe.
///
/// To the rest of the library this is a file that holds the array's raw elements, so whatever reads
/// a file's entries reads these too. The bytes do not change while a second `array_ref` is in them.
class stored_values final : public array_file {
 public:
  /// The array that lies in `memory` as `held` says.
  static array_ref in_memory(held_array held, std::shared_ptr<const held_memory> memory);
  /// An entry of a file that its owner has promised to leave unchanged.
  static array_ref of_entry(const array_ref& entry);
  /// Null for an array that is not in the store.
  static const stored_values* under(const array_ref& array);

  /// Null for values that are in a file.
  [[nodiscard]] const held_memory* memory() const { return memory_.get(); }
  [[nodiscard]] const std::shared_ptr<const held_memory>& shared_memory() const { return memory_; }
  [[nodiscard]] const held_array& held() const { return held_; }
  /// Where a block's packed form begins.
  [[nodiscard]] std::byte* block(std::size_t index) const;
  /// `part` of these values as an array in host memory or in their file. Empty if they are packed.
  [[nodiscard]] std::optional<array_ref> unpacked(const array_ref& part) const;

  [[nodiscard]] const std::filesystem::path& path() const override;
  [[nodiscard]] const descriptor& opened() const override;
  /// Unpacks on the calling thread.
  void read(std::uint64_t offset, std::span<std::byte> dst) const override;
  [[nodiscard]] bool reads_directly(std::uint64_t offset) const override;
  void check_unchanged() const override;
  [[nodiscard]] bool has_checksums() const override { return file_ && file_->has_checksums(); }
  void check_intact(std::uint64_t offset, std::uint64_t size) const override;

 private:
  stored_values(held_array held, std::shared_ptr<const held_memory> memory,
                std::shared_ptr<const array_file> file);

  void unpack(std::uint64_t offset, std::span<std::byte> dst) const;

  held_array held_;
  std::shared_ptr<const held_memory> memory_;
  std::shared_ptr<const array_file> file_;
  std::vector<std::size_t> block_offsets_;  // In `memory_`.
  descriptor none_;
};

/// `array`, or the memory or the file's entry that has its bytes if it is stored and not packed.
array_ref unwrapped(const array_ref& array);

bool any_stored(std::span<const array_ref> arrays);

}  // namespace hostlink::detail
