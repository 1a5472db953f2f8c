#include "io/manifest.hpp"

#include <algorithm>
#include <cstdint>

#include "base/crc32.hpp"
#include "io/json.hpp"

namespace hostlink::detail {
namespace {

constexpr const char* version_key = "hostlink_checkpoint";
constexpr const char* own_checksum_key = "hostlink_crc32";
constexpr std::uint64_t current_version = 2;

/// What a manifest has beyond an index.
struct manifest_fields {
  void visit(json_path path, const json_value& value) {
    if (path.size() == 1) {
      if (path[0] == version_key) version = value.number;
      if (path[0] == own_checksum_key) own_checksum = value.number;
      if (path[0] == "state") state_file = value.text;
    } else if (path.size() == 2 && path[0] == "weight_map") {
      weight_map[path[1]] = value.text;
    } else if (path.size() == 2 && (path[0] == "file_crc32" || path[0] == "tensor_crc32")) {
      (path[0] == "file_crc32" ? checksums.files : checksums.tensors)[path[1]] = value.number;
    }
  }

  /// Covers what the manifest says and not how, so that reformatting the JSON is no damage.
  [[nodiscard]] std::uint32_t checksum_as_version(std::uint64_t number) const {
    std::string said = text("{}\n{}\n", number, state_file);
    const auto add = [&](const auto& table) {
      for (const auto& [key, value] : table) said += text("{}\n{}\n", key, value);
    };
    add(checksums.files);
    add(checksums.tensors);
    add(weight_map);
    return crc32_of(said);
  }

  void check() const {
    const bool has_wrong_version =
        version != current_version && own_checksum == checksum_as_version(current_version);
    if (version > current_version && !has_wrong_version) {
      throw later_version(
          "It has format version {}, and this hostlink reads up to {}. Upgrade hostlink.", version,
          current_version);
    }
    if ((own_checksum || version == current_version) &&
        own_checksum != checksum_as_version(version)) {
      throw malformed("The manifest is damaged: its checksum is wrong.");
    }
    if (state_file.empty()) throw malformed("The manifest names no file for the state.");
  }

  std::uint64_t version = 0;
  std::optional<std::uint64_t> own_checksum;
  std::string state_file;
  std::map<std::string, std::string> weight_map;
  manifest_checksums checksums;
};

manifest_fields fields_of(const std::string& manifest) {
  manifest_fields fields;
  walk_json(manifest, "The manifest", std::bind_front(&manifest_fields::visit, &fields));
  return fields;
}

std::string table_text(std::string_view key, const std::map<std::string, std::uint64_t>& table) {
  std::string json = text("  \"{}\": {{", key);
  for (const auto& [name, crc] : table) {
    json += text("{}\n    {}: {}", json.back() == '{' ? "" : ",", json_string(name), crc);
  }
  return json + "\n  },\n";
}

}  // namespace

std::string manifest_text(const shard_contents& shards, std::span<const std::string> files,
                          const std::string& state_file, const manifest_checksums& checksums) {
  manifest_fields fields;
  fields.state_file = state_file;
  fields.checksums = checksums;
  for (std::size_t shard = 0; shard < files.size(); ++shard) {
    for (const std::string& name : shards.tensors[shard]) fields.weight_map[name] = files[shard];
  }
  return index_text(
      shards, files,
      text("  \"{}\": {},\n  \"{}\": {},\n  \"state\": {},\n{}{}", version_key, current_version,
           own_checksum_key, fields.checksum_as_version(current_version), json_string(state_file),
           table_text("file_crc32", checksums.files),
           table_text("tensor_crc32", checksums.tensors)));
}

bool is_manifest(const std::string& contents) {
  try {
    const manifest_fields fields = fields_of(contents);
    return fields.version > 0 || fields.own_checksum;
  } catch (const malformed&) {
    // A file system gives zeros for the blocks that it lost.
    return contents.empty() || contents.starts_with('\0') ||
           contents.find("\"state-") != std::string::npos ||
           contents.find(version_key) != std::string::npos;
  }
}

file_contents parse_index_or_manifest(const file_bytes& file) {
  manifest_fields fields;
  file_contents contents =
      parse_shard_index(file, std::bind_front(&manifest_fields::visit, &fields));
  if (fields.version == 0 && !fields.own_checksum) return contents;
  fields.check();
  contents.state_file = path_within_folder(fields.state_file);
  if (fields.own_checksum) contents.checksums = std::move(fields.checksums);
  return contents;
}

std::vector<std::string> files_of_manifest(const std::string& manifest) {
  const std::string state_file = fields_of(manifest).state_file;
  std::vector<std::string> files = files_of_index(manifest);
  if (state_file.starts_with("state-")) files.push_back(state_file);
  return files;
}

std::uint32_t check_state(const std::string& state) {
  if (state.size() > max_header_bytes) {
    throw malformed("The state's plain values take {} bytes, over the limit of 100 MB.",
                    state.size());
  }
  std::string said;
  const auto add = [&](std::string_view part) { said.append(part).push_back('\n'); };
  walk_json(state, "The state", [&](json_path path, const json_value& value) {
    said += {static_cast<char>(path.size()), static_cast<char>(value.is)};
    add(path.empty() ? std::string_view() : path.back());
    value.is == json_value::kind::whole_number ? add(std::to_string(value.number))
                                               : add(value.text);
  });
  return crc32_of(said);
}

}  // namespace hostlink::detail
