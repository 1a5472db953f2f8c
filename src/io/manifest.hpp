// A checkpoint's manifest: a shard index with a format version and checksums, which also names a
// file of JSON.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/shard_index.hpp"

namespace hostlink::detail {

inline constexpr const char* manifest_name = "checkpoint.json";

/// The reason that a manifest, which may be intact, is not one that this hostlink reads.
class later_version : public malformed {
 public:
  using malformed::malformed;
};

std::string manifest_text(const shard_contents& shards, std::span<const std::string> files,
                          const std::string& state_file, const manifest_checksums& checksums);

/// Whether it is a manifest of any version, or the damaged remains of one.
bool is_manifest(const std::string& contents);

/// Parses any shard index, and checks it if it is a manifest. Throws `malformed`, also for a later
/// version or a path outside the folder.
file_contents parse_index_or_manifest(const file_bytes& file);

/// The state's file and the shards, whether or not the manifest is intact. Throws `malformed`.
std::vector<std::string> files_of_manifest(const std::string& manifest);

/// Throws `malformed` unless the state is JSON, within the limits of a header. Returns a checksum
/// of its values, which reformatting the JSON leaves as it is.
std::uint32_t check_state(const std::string& state);

}  // namespace hostlink::detail
