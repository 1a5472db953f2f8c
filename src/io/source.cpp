#include "io/source.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/crc32.hpp"
#include "io/inflated_member.hpp"
#include "io/manifest.hpp"

namespace hostlink::detail {
namespace {

bool has_checksum(const std::map<std::string, std::uint64_t>& table, const std::string& name,
                  std::uint32_t crc) {
  const auto found = table.find(name);
  return found != table.end() && found->second == crc;
}

/// As much of a safetensors file as its first bytes say is the header.
std::string header_of(const file_bytes& shard) {
  const std::string length = shard.read(0, std::min<std::uint64_t>(shard.size, 8));
  const std::uint64_t stated = from_little_endian(length);
  return stated > max_header_bytes ? length : shard.read(0, std::min(shard.size, 8 + stated));
}

std::shared_ptr<input_file> named_file(const std::filesystem::path& index, const std::string& name,
                                       std::string_view what, std::optional<bool> direct) {
  try {
    return std::make_shared<input_file>(index.parent_path() / name, direct);
  } catch (const file_error& failure) {
    if (failure.os_error() != ENOENT) throw;
    throw file_error(failure.path(),
                     text("This {}, which {} names, is missing", what, index.filename().native()),
                     ENOENT);
  }
}

}  // namespace

tensor_file::entry source::entry_of(listed_array stored) const {
  std::shared_ptr<const array_file> home = file_;
  if (stored.inflated_from) home = std::make_shared<inflated_member>(file_, *stored.inflated_from);
  return {std::move(stored.name),
          array_file::place(std::move(stored.form), std::move(home), stored.offset)};
}

std::pair<source, file_contents> open_shard(const std::filesystem::path& index_path,
                                            const file_contents& index, const std::string& name,
                                            const open_options& options) {
  std::shared_ptr<input_file> file = named_file(index_path, name, "shard", options.direct);
  if (index.checksums &&
      !has_checksum(index.checksums->files, name, crc32_of(header_of(file->bytes())))) {
    throw file_error(file->path(), "Its header is damaged: the checksum is wrong.");
  }
  source shard(std::move(file));
  if (!shard.format().may_be_shard) {
    throw file_error(shard.path(), "It is named as a shard, but is not a safetensors file.");
  }
  file_contents contents = shard.contents();
  const std::vector<std::string>& named = index.shards.at(name);
  std::unordered_set<std::string_view> wanted(named.begin(), named.end());
  std::vector<summed_range> checked;
  for (const listed_array& each : contents.arrays) {
    if (wanted.erase(each.name) == 0 || !index.checksums) continue;
    const auto crc = index.checksums->tensors.find(each.name);
    if (crc == index.checksums->tensors.end()) {
      throw file_error(index_path, text("It has no checksum of tensor {}.", excerpt(each.name)));
    }
    checked.push_back(
        {each.offset, each.form.size_bytes(), static_cast<std::uint32_t>(crc->second), each.name});
  }
  if (!wanted.empty()) {
    throw file_error(shard.path(), text("It lacks tensor {}, which {} says it holds.",
                                        excerpt(*wanted.begin()), index_path.filename().native()));
  }
  shard.expect(std::move(checked));
  return {std::move(shard), std::move(contents)};
}

std::string read_state(const std::filesystem::path& folder, const file_contents& manifest) {
  const auto file = named_file(folder / manifest_name, manifest.state_file, "file", false);
  std::string state = file->contents();
  try {
    const std::uint32_t crc = check_state(state);
    if (manifest.checksums && !has_checksum(manifest.checksums->files, manifest.state_file, crc)) {
      throw malformed("The state is damaged, or its values were edited: its checksum is wrong.");
    }
  } catch (const malformed& cause) {
    throw file_error(file->path(), cause.what());
  }
  return state;
}

std::optional<checksum_footer> use_footer(input_file& file) {
  std::optional<checksum_footer> footer;
  try {
    footer = parse_footer(file.bytes());
  } catch (const malformed& cause) {
    throw file_error(file.path(), cause.what());
  }
  if (!footer) return footer;
  if (footer->name != file.path().filename()) {
    throw file_error(file.path(), text("It holds what was saved as {}.", excerpt(footer->name)));
  }
  file.expect(footer->ranges);
  return footer;
}

void expect_footer(input_file& file) {
  if (use_footer(file)) return;
  throw file_error(file.path(), "It is cut off or damaged: the checksums at its end are missing.");
}

}  // namespace hostlink::detail
