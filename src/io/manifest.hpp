// A checkpoint's manifest: a shard index with a format version, which also names a file of JSON.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/shard_index.hpp"

namespace hostlink::detail {

inline constexpr const char* manifest_name = "checkpoint.json";

std::string manifest_text(const shard_contents& shards, std::span<const std::string> files,
                          const std::string& state_file);

/// Whether it is a manifest of any version, or the damaged remains of one.
bool is_manifest(const std::string& contents);

/// The state's file. Throws `malformed`, also for a later version or a path outside the folder.
std::string state_file_of(const std::string& manifest);
/// That file and the shards.
std::vector<std::string> files_of_manifest(const std::string& manifest);

/// Throws `malformed` unless the state is JSON, within the limits of a header.
void check_state(const std::string& state);

}  // namespace hostlink::detail
