#pragma once

#include "io/stored_array.hpp"

namespace hostlink::detail {

enum class file_format { safetensors, npy, shard_index };

/// Tells a file's format from its first bytes. Throws `malformed` for what people are known to have
/// in place of one. Anything else is for the safetensors parser to refuse, since it has no magic.
file_format sniff(const file_bytes& file);

}  // namespace hostlink::detail
