#include "io/model_folder.hpp"

#include <algorithm>
#include <string>
#include <system_error>
#include <vector>

#include "base/descriptor.hpp"
#include "io/manifest.hpp"
#include "io/stored_array.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

/// Sorted, and without hidden files, such as those that macOS leaves beside each real one.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (fs::directory_iterator each(folder, failure), end; !failure && each != end;
       each.increment(failure)) {
    std::string name = each->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (failure) throw io_error(folder, "Listing it", failure.value());
  std::ranges::sort(names);
  return names;
}

/// As in "model-00001-of-00006.safetensors".
bool is_shard(std::string_view name) {
  const std::size_t at = name.rfind("-of-");
  const auto digit = [&](std::size_t index) {
    return index < name.size() && name[index] >= '0' && name[index] <= '9';
  };
  return at != std::string_view::npos && digit(at - 1) && digit(at + 4);
}

}  // namespace

fs::path weights_in(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  for (const char* usual : {usual_weights_name, usual_index_name}) {
    if (std::ranges::count(names, std::string_view(usual)) > 0) return folder / usual;
  }
  std::vector<std::string> candidates;
  std::ranges::copy_if(names, std::back_inserter(candidates), [](const std::string& name) {
    return name.ends_with(".safetensors.index.json") ||
           (name.ends_with(".safetensors") && !is_shard(name));
  });
  if (candidates.size() == 1) return folder / candidates.front();
  if (candidates.size() > 1) {
    throw file_error(folder, text("It holds several sets of weights, such as {} and {}. Give the "
                                  "path of one.",
                                  excerpt(candidates[0]), excerpt(candidates[1])));
  }
  if (std::ranges::count(names, std::string_view(manifest_name)) > 0) {
    throw file_error(folder, "It holds a checkpoint, which load_checkpoint reads", ENOENT);
  }
  for (const std::string& name : names) {
    if (name.ends_with(".safetensors")) {
      throw file_error(
          folder, text("It holds the shard {}, but no index of the shards", excerpt(name)), ENOENT);
    }
  }
  for (const std::string& name : names) {
    if (name.starts_with("pytorch_model")) {
      throw file_error(folder, text("It holds no safetensors, but {}: a pickle, which hostlink "
                                    "never runs. Convert it.",
                                    excerpt(name)));
    }
  }
  throw file_error(folder, "It holds no .safetensors file and no index of shards", ENOENT);
}

}  // namespace hostlink::detail
