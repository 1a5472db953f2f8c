#pragma once

#include <hostlink/row_cache.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "codec/format.hpp"

namespace hostlink::detail {

/// One array of a row cache, and where its rows come from.
class row_source {
 public:
  /// The array's values at one time, which stay unchanged while this is kept.
  struct version {
    std::uint64_t number;
    array_ref values;
    /// Null unless they lie whole in pinned memory, where kernels can read them.
    std::byte* pinned = nullptr;
    /// For pinned values that are packed, the offset of each block.
    std::vector<std::uint64_t> blocks{};
    std::size_t held_bytes = 0;
  };

  /// `number` is what errors call the array.
  row_source(const cached_array& given, std::size_t number);

  [[nodiscard]] const stored_array& stored() const { return stored_; }
  [[nodiscard]] bool keeps() const { return keeps_; }
  [[nodiscard]] std::uint32_t rows() const { return rows_; }
  [[nodiscard]] std::size_t row_bytes() const { return stored_.form().size_bytes() / rows_; }
  /// Empty for a type that is never packed.
  [[nodiscard]] std::optional<codec::number> number() const;
  /// How many blocks the array has if it is packed.
  [[nodiscard]] std::size_t block_count() const;

  [[nodiscard]] std::uint64_t version_number() const;
  /// Blocks until an overwrite has ended.
  [[nodiscard]] version current() const;
  /// The size of a slot for one row of these values.
  [[nodiscard]] std::size_t slot_bytes(const version& of) const;

 private:
  stored_array stored_;
  bool keeps_;
  std::uint32_t rows_;
};

}  // namespace hostlink::detail
