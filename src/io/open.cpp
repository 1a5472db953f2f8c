#include <hostlink/file.hpp>

#include <memory>
#include <system_error>
#include <unordered_set>
#include <utility>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "io/archives.hpp"
#include "io/formats.hpp"
#include "io/inflated_member.hpp"
#include "io/input_file.hpp"
#include "io/load.hpp"
#include "io/manifest.hpp"
#include "io/model_folder.hpp"
#include "io/npy.hpp"

namespace hostlink {
namespace detail {
namespace {

namespace fs = std::filesystem;
using entries = std::vector<tensor_file::entry>;

/// An open file whose format is known.
class source {
 public:
  source(const fs::path& path, const open_options& options, std::optional<dtype> void_type = {})
      : file_(std::make_shared<input_file>(path, options.direct)),
        void_type_(void_type),
        format_(&parsed(format_of)) {}

  [[nodiscard]] const fs::path& path() const { return file_->path(); }
  [[nodiscard]] const file_format& format() const { return *format_; }
  [[nodiscard]] file_contents contents() const { return parsed(format_->parse); }

  template <class Result>
  Result parsed(Result (*parse)(const file_bytes&)) const {
    file_bytes bytes = file_->bytes();
    bytes.void_type = void_type_;
    try {
      return parse(bytes);
    } catch (const malformed& cause) {
      throw file_error(path(), cause.what());
    }
  }

  [[nodiscard]] tensor_file::entry entry_of(listed_array stored) const {
    std::shared_ptr<const array_file> home = file_;
    if (stored.inflated_from)
      home = std::make_shared<inflated_member>(file_, *stored.inflated_from);
    return {std::move(stored.name),
            array_file::place(std::move(stored.form), std::move(home), stored.offset)};
  }

 private:
  std::shared_ptr<const input_file> file_;
  std::optional<dtype> void_type_;
  const file_format* format_;
};

/// The file that a path stands for, and for a folder its other files of weights.
folder_weights resolve(const fs::path& path, const open_options& options) {
  require_whole_path(path);
  std::error_code ignored;  // Opening it will say.
  if (fs::is_directory(path, ignored)) return weights_in(path, options.variant);
  if (!options.variant.empty() && fs::exists(path, ignored)) {
    refuse(text("{} is a file, and a variant chooses among those of a folder.", path.native()));
  }
  return {path, {}};
}

source open_shard(const fs::path& index, const std::string& name, const open_options& options) {
  try {
    source shard(index.parent_path() / name, options);
    if (shard.format().may_be_shard) return shard;
    throw file_error(shard.path(), "It is named as a shard, but is not a safetensors file.");
  } catch (const file_error& failure) {
    if (failure.os_error() != ENOENT) throw;
    throw file_error(failure.path(),
                     text("This shard, which {} names, is missing", index.filename().native()),
                     ENOENT);
  }
}

tensor_file list(const source& file, const open_options& options,
                 const std::vector<std::string>& neighbours = {}) {
  file_contents own = file.contents();
  std::vector<tensor_file::omission> passed_over;
  for (const std::string& name : neighbours) {
    if (!own.shards.contains(name)) passed_over.push_back({file.path().parent_path() / name});
  }
  for (const auto& [name, cause] : own.unreadable)
    passed_over.push_back({file.path(), name, cause});
  entries found;
  found.reserve(own.arrays.size());
  for (listed_array& each : own.arrays) found.push_back(file.entry_of(std::move(each)));
  for (const auto& [name, tensors] : own.shards) {
    const source shard = open_shard(file.path(), name, options);
    file_contents contents = shard.contents();
    std::unordered_set<std::string_view> wanted(tensors.begin(), tensors.end());
    for (listed_array& each : contents.arrays) {
      if (wanted.erase(each.name) > 0) {
        found.push_back(shard.entry_of(std::move(each)));
      } else {
        passed_over.push_back({shard.path(), std::move(each.name)});
      }
    }
    if (!wanted.empty()) {
      throw file_error(shard.path(),
                       text("It lacks tensor {}, which {} says it holds.", excerpt(*wanted.begin()),
                            file.path().filename().native()));
    }
    own.metadata.merge(contents.metadata);
  }
  return {file.path(), std::move(found), std::move(own.metadata), std::move(passed_over)};
}

std::string state_file_in(const file_bytes& manifest) {
  if (manifest.size > max_header_bytes) throw malformed("A manifest cannot be over 100 MB.");
  return state_file_of(manifest.read(0, manifest.size));
}

std::string read_state(const fs::path& path) {
  std::string state = input_file(path, false).contents();
  try {
    check_state(state);
  } catch (const malformed& cause) {
    throw file_error(path, cause.what());
  }
  return state;
}

}  // namespace

std::pair<tensor_file, std::string> open_checkpoint_files(const fs::path& folder,
                                                          const open_options& options) {
  if (folder.empty()) throw io_error(folder, "Opening it", ENOENT);
  for (std::string tried;;) {
    const source manifest(folder / manifest_name, options);
    const std::string state_file = manifest.parsed(state_file_in);
    try {
      return {list(manifest, options), read_state(folder / state_file)};
    } catch (const file_error& failure) {
      // A save may have replaced the manifest, and removed its files.
      if (failure.os_error() != ENOENT || std::exchange(tried, state_file) == state_file) throw;
    }
  }
}

std::optional<tensor_file> open_torch_records(const fs::path& path) {
  require_whole_path(path);
  const source file(path, {});
  if (file.format().parse == refuse_pickle) return std::nullopt;
  entries records;
  for (listed_array& each : file.parsed(parse_torch_records).arrays) {
    records.push_back(file.entry_of(std::move(each)));
  }
  return tensor_file(path, std::move(records), {});
}

array_ref open_bytes(const fs::path& path) {
  const auto file = std::make_shared<input_file>(path, std::nullopt);
  const auto size = static_cast<std::int64_t>(file->size());
  return array_file::place(form_of(dtype::uint8, {size}, "the file"), file, 0);
}

array_ref entry_within(const array_ref& whole, std::uint64_t offset, const array_ref& form) {
  if (!whole.in_file()) refuse("The array is not in a file.");
  const auto& file = array_file::of(whole);
  if (offset <= whole.size_bytes()) {
    array_ref part = array_file::place(form, file, array_file::offset_of(whole.data()) + offset);
    if (part.size() == 0 || addresses_of(whole).contains(addresses_of(part))) return part;
  }
  throw file_error(file->path(), text("It is too short for an array of shape {} at byte {}.",
                                      shape_text(form.shape()), offset));
}

tensor_file open_tensors(const fs::path& path, const open_options& options,
                         std::optional<dtype> void_type) {
  const folder_weights weights = resolve(path, options);
  const source file(weights.chosen, options, void_type);
  tensor_file listed = list(file, options, weights.others);
  if (file.format().has_names) return listed;
  throw file_error(file.path(), "It is an .npy file, with one array and no names. Use load_array.");
}

array_ref open_array(const fs::path& path, const open_options& options,
                     std::optional<dtype> void_type) {
  const source file(path, options, void_type);
  if (file.format().parse == refuse_pickle) file.parsed(refuse_pickle);
  if (!file.format().has_names) return list(file, options)[npy_entry];
  throw file_error(file.path(),
                   "It is not an .npy file, or is cut off before its header. If it "
                   "holds named arrays, use load.");
}

}  // namespace detail

tensor_file open(const std::filesystem::path& path, const open_options& options) {
  const detail::folder_weights weights = detail::resolve(path, options);
  return detail::list({weights.chosen, options}, options, weights.others);
}

}  // namespace hostlink
