#pragma once

#include <hostlink/load.hpp>

#include "io/parsing.hpp"

namespace hostlink::detail {

/// Checks the header against itself and against the file's size. Throws `malformed`.
file_contents parse_safetensors(const file_bytes& file);

/// Throws `errc::invalid_argument` for what the format cannot hold.
file_layout lay_out_safetensors(const named_arrays& tensors, const file_metadata& metadata);

}  // namespace hostlink::detail
