#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/stored_array.hpp"

namespace hostlink::detail {

/// For each shard, by its path from the index's folder, the tensors that it is said to hold.
using shard_tensors = std::map<std::string, std::vector<std::string>>;

/// Throws `malformed`, also if a shard's path leaves the folder.
shard_tensors parse_shard_index(const file_bytes& file);

}  // namespace hostlink::detail
