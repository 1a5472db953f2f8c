#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <optional>
#include <span>

namespace hostlink::detail {

/// Entries of files side by side, as one entry of bytes. Each is taken as `rows` equal rows, and
/// the result has the first rows of all, then the second rows, and so on. Nothing is read.
///
/// Empty unless each is a row-major entry of a file, in the host's byte order and with no checksum.
std::optional<array_ref> joined_entries(std::span<const array_ref> entries, std::size_t rows);

}  // namespace hostlink::detail
