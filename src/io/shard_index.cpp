#include "io/shard_index.hpp"

#include <iconv.h>

#include <algorithm>
#include <climits>
#include <filesystem>

#include "base/refuse.hpp"
#include "io/json.hpp"

namespace hostlink::detail {
namespace {

/// Windows PowerShell writes UTF-16.
std::string as_utf8(std::string bytes) {
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  std::string result(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = result.data();
  std::size_t unread = bytes.size();
  std::size_t room = result.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  if (unread > 0) throw malformed("The index cannot be read as UTF-16. Save it as UTF-8.");
  result.resize(result.size() - room);
  return result;
}

}  // namespace

// By its text alone, since the files of a Hugging Face cache are links that do leave the folder.
std::string path_within_folder(std::string_view shard) {
  const std::filesystem::path path(shard);
  if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0) {
    throw malformed("The index points outside its folder, to {}.", excerpt(shard));
  }
  if (shard.empty() || shard.size() >= PATH_MAX || shard.find('\0') != std::string_view::npos) {
    throw malformed("The index names the shard {}, which no file can be called.", excerpt(shard));
  }
  return path.lexically_normal();
}

file_contents parse_shard_index(const file_bytes& file, const json_visitor& visit) {
  if (file.size > max_header_bytes) {
    throw malformed("It looks like JSON, but an index cannot be over 100 MB.");
  }
  file_contents index;
  bool found = false;
  walk_json(
      as_utf8(file.read(0, file.size)), "The index", [&](json_path path, const json_value& value) {
        if (visit) visit(path, value);
        if (path.empty() || path[0] != "weight_map") return;
        if (value.is != (path.size() == 1 ? json_value::kind::object : json_value::kind::string)) {
          throw malformed(
              "The index's weight_map must map the names of tensors to those of files.");
        }
        found = true;
        if (path.size() == 2) index.shards[path_within_folder(value.text)].push_back(path[1]);
      });
  if (!found) throw malformed("It is JSON, but has no weight_map, and so is not a shard index.");
  return index;
}

std::vector<std::string> files_of_index(const std::string& index) {
  const auto read = [&](std::uint64_t offset, std::size_t count) {
    return index.substr(offset, count);
  };
  std::vector<std::string> files;
  for (const auto& each : parse_shard_index({index.size(), read}).shards) {
    if (each.first.ends_with(".safetensors")) files.push_back(each.first);
  }
  return files;
}

std::string index_text(const shard_contents& shards, std::span<const std::string> files,
                       std::string_view more) {
  std::string json = text("{{\n{}  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{",
                          more, shards.total_bytes);
  for (std::size_t shard = 0; shard < files.size(); ++shard) {
    for (const std::string& name : shards.tensors[shard]) {
      json += text("{}\n    {}: {}", json.back() == '{' ? "" : ",", json_string(name),
                   json_string(files[shard]));
    }
  }
  json += "\n  }\n}\n";
  if (json.size() > max_header_bytes) {
    refuse(text("The index would take {} bytes, over the limit of 100 MB.", json.size()));
  }
  return json;
}

}  // namespace hostlink::detail
