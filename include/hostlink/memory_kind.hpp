#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>

#include <string_view>

namespace hostlink {

enum class memory_kind { pageable, pinned, device, managed };

/// The kind of memory at `pointer`, asked of the driver each time. Whatever CUDA does not know,
/// null included, is pageable. Does not block, and creates no context. Thread-safe.
[[nodiscard]] HOSTLINK_API memory_kind kind_of(const void* pointer);
/// The kind of a whole array. One that is empty, only partly pinned or in a file is pageable.
[[nodiscard]] HOSTLINK_API memory_kind kind_of(const array_ref& array);

[[nodiscard]] HOSTLINK_API std::string_view to_string(memory_kind kind) noexcept;

}  // namespace hostlink
