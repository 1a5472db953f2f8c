#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/memory_kind.hpp>

#include <cstddef>
#include <string_view>

#include "array/array_file.hpp"
#include "base/bytes.hpp"

namespace hostlink::detail {

/// One end of a copy.
struct endpoint {
  memory_kind kind = memory_kind::pageable;
  int device = 0;                    ///< Meaningless for pageable memory, as is the next field.
  std::uintptr_t allocation = 0;     ///< Where the allocation that holds it begins.
  const array_file* file = nullptr;  ///< Not null for an end in a file, which counts as pageable.

  bool operator==(const endpoint&) const = default;
  [[nodiscard]] bool on_host() const {
    return kind == memory_kind::pageable || kind == memory_kind::pinned;
  }
};

/// The addresses of a caller's range. Throws, calling it `name`, if it is null or wraps around.
address_range checked_range(const void* pointer, std::size_t bytes, std::string_view name);

/// Classifies a whole range, which is not empty. Host memory is pinned only if one registration
/// holds all of it. Throws, calling it `name`, if the range runs past a device allocation.
endpoint classify(const void* pointer, std::size_t bytes, std::string_view name);
/// Classifies the bytes that an array, which is not empty, lies among.
endpoint classify(const array_ref& array, std::string_view name);

}  // namespace hostlink::detail
