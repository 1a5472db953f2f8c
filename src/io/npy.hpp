#pragma once

#include <string_view>

#include "io/parsing.hpp"

namespace hostlink::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
/// What an .npy file's one array is called.
inline constexpr std::string_view npy_entry = "array";

/// Checks the header against itself and against the file's size. Throws `malformed`.
file_contents parse_npy(const file_bytes& file);

/// Throws `errc::invalid_argument` for what the format cannot hold.
file_layout lay_out_npy(const array_ref& array);

}  // namespace hostlink::detail
