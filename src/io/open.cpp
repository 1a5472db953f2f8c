#include <hostlink/file.hpp>

#include <memory>
#include <system_error>
#include <unordered_set>
#include <utility>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/tuning.hpp"
#include "io/archives.hpp"
#include "io/load.hpp"
#include "io/manifest.hpp"
#include "io/model_folder.hpp"
#include "io/npy.hpp"
#include "io/pending_save.hpp"
#include "io/source.hpp"

namespace hostlink {
namespace detail {
namespace {

namespace fs = std::filesystem;
using entries = std::vector<tensor_file::entry>;

/// The file that a path stands for, and for a folder its other files of weights.
folder_weights resolve(const fs::path& path, const open_options& options) {
  require_whole_path(path);
  wait_for_save_to(path);
  std::error_code ignored;  // Opening it will say.
  if (fs::is_directory(path, ignored)) return weights_in(path, options.variant);
  if (!options.variant.empty() && fs::exists(path, ignored)) {
    refuse(text("{} is a file, and a variant chooses among those of a folder.", path.native()));
  }
  return {path, {}};
}

tensor_file list_contents(const source& file, file_contents own, const open_options& options,
                          const std::vector<std::string>& neighbours = {}) {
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
    auto [shard, contents] = open_shard(file.path(), own, name, options);
    const std::unordered_set<std::string_view> wanted(tensors.begin(), tensors.end());
    for (listed_array& each : contents.arrays) {
      if (wanted.contains(each.name)) {
        found.push_back(shard.entry_of(std::move(each)));
      } else {
        passed_over.push_back({shard.path(), std::move(each.name)});
      }
    }
    own.metadata.merge(contents.metadata);
  }
  return {file.path(), std::move(found), std::move(own.metadata), std::move(passed_over)};
}

tensor_file list(source& file, const open_options& options,
                 const std::vector<std::string>& neighbours = {}) {
  file_contents own = file.contents();
  file.expect(std::move(own.checked));
  return list_contents(file, std::move(own), options, neighbours);
}

}  // namespace

checkpoint_files open_checkpoint_files(const fs::path& folder, const open_options& options) {
  if (folder.empty()) throw io_error(folder, "Opening it", ENOENT);
  wait_for_save_to(folder);
  std::string tried;
  for (int stale = 0;;) {
    std::string state_file;
    try {
      const source manifest(folder / manifest_name, options);
      file_contents own = manifest.parsed(parse_index_or_manifest);
      if (state_file = own.state_file; state_file.empty()) {
        throw file_error(manifest.path(), "It is JSON, but not a checkpoint's manifest.");
      }
      std::string state = read_state(folder, own);
      return {list_contents(manifest, std::move(own), options), std::move(state), state_file};
    } catch (const file_error& failure) {
      // A save may have replaced the manifest, and removed its files.
      if (!may_be_from_replacement(failure)) throw;
      const bool again = state_file.empty() ? failure.os_error() == ESTALE &&
                                                  ++stale < tuning::stale_manifest_tries
                                            : std::exchange(tried, state_file) != state_file;
      if (!again) throw;
    }
  }
}

bool may_be_from_replacement(const file_error& failure) {
  return failure.os_error() == ENOENT || failure.os_error() == ESTALE;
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

array_ref open_bytes(const fs::path& path, bool has_footer) {
  const auto file = std::make_shared<input_file>(path, std::nullopt);
  if (has_footer) expect_footer(*file);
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
  source file(weights.chosen, options, void_type);
  tensor_file listed = list(file, options, weights.others);
  if (file.format().has_names) return listed;
  throw file_error(file.path(), "It is an .npy file, with one array and no names. Use load_array.");
}

array_ref open_array(const fs::path& path, const open_options& options,
                     std::optional<dtype> void_type) {
  wait_for_save_to(path);
  source file(path, options, void_type);
  if (file.format().parse == refuse_pickle) file.parsed(refuse_pickle);
  if (!file.format().has_names) return list(file, options)[npy_entry];
  throw file_error(file.path(),
                   "It is not an .npy file, or is cut off before its header. If it "
                   "holds named arrays, use load.");
}

}  // namespace detail

tensor_file open(const std::filesystem::path& path, const open_options& options) {
  const detail::folder_weights weights = detail::resolve(path, options);
  detail::source file(weights.chosen, options);
  return detail::list(file, options, weights.others);
}

}  // namespace hostlink
