#include "io/manifest.hpp"

#include <cstdint>

#include "io/json.hpp"

namespace hostlink::detail {
namespace {

constexpr const char* version_key = "hostlink_checkpoint";
constexpr std::uint64_t current_version = 1;

struct manifest_fields {
  explicit manifest_fields(const std::string& manifest) {
    walk_json(manifest, "The manifest", [&](json_path path, const json_value& value) {
      if (path.size() != 1) return;
      if (path[0] == version_key) version = value.number;
      if (path[0] == "state") state_file = value.text;
    });
  }

  std::uint64_t version = 0;
  std::string state_file;
};

}  // namespace

std::string manifest_text(const shard_contents& shards, std::span<const std::string> files,
                          const std::string& state_file) {
  return index_text(shards, files,
                    text("  \"{}\": {},\n  \"state\": {},\n", version_key, current_version,
                         json_string(state_file)));
}

bool is_manifest(const std::string& contents) {
  try {
    return manifest_fields(contents).version > 0;
  } catch (const malformed&) {
    return contents.empty() || contents.find(version_key) != std::string::npos;
  }
}

std::string state_file_of(const std::string& manifest) {
  const manifest_fields fields(manifest);
  if (fields.version == 0) throw malformed("It is JSON, but not a checkpoint's manifest.");
  if (fields.version > current_version) {
    throw malformed("It has format version {}, and this hostlink reads up to {}. Upgrade hostlink.",
                    fields.version, current_version);
  }
  if (fields.state_file.empty()) throw malformed("The manifest names no file for the state.");
  return path_within_folder(fields.state_file);
}

std::vector<std::string> files_of_manifest(const std::string& manifest) {
  const std::string state_file = state_file_of(manifest);
  std::vector<std::string> files = files_of_index(manifest);
  if (state_file.starts_with("state-")) files.push_back(state_file);
  return files;
}

void check_state(const std::string& state) {
  if (state.size() > max_header_bytes) {
    throw malformed("The state's plain values take {} bytes, over the limit of 100 MB.",
                    state.size());
  }
  walk_json(state, "The state", [](json_path, const json_value&) {});
}

}  // namespace hostlink::detail
