#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"
#include "io/parsing.hpp"

namespace hostlink::detail {

/// Throws `malformed`, also if a shard's path leaves the folder. `visit` sees every value.
file_contents parse_shard_index(const file_bytes& file, const json_visitor& visit = nullptr);

/// Throws `malformed` if the path leaves the folder.
std::string path_within_folder(std::string_view shard);

/// The safetensors files that an index names. Throws `malformed`.
std::vector<std::string> files_of_index(const std::string& index);

struct shard_contents {
  /// The names in each shard.
  std::vector<std::vector<std::string>> tensors;
  std::uint64_t total_bytes = 0;
};

/// An index as Transformers writes it, after some lines of `more` members. Throws
/// `errc::invalid_argument` if it is too large to be read.
std::string index_text(const shard_contents& shards, std::span<const std::string> files,
                       std::string_view more = {});

}  // namespace hostlink::detail
