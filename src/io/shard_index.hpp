#pragma once

#include "io/stored_array.hpp"

namespace hostlink::detail {

/// Throws `malformed`, also if a shard's path leaves the folder.
file_contents parse_shard_index(const file_bytes& file);

}  // namespace hostlink::detail
