#include "io/model_folder.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <system_error>
#include <vector>

#include "base/descriptor.hpp"
#include "io/manifest.hpp"
#include "io/parsing.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;
using file_names = std::vector<std::string>;

/// What Transformers and diffusers call their weights, each in the order that it prefers.
constexpr auto usual_names = std::to_array<std::string_view>(
    {usual_weights_name, usual_index_name, "diffusion_pytorch_model.safetensors.index.json",
     "diffusion_pytorch_model.safetensors"});

/// Sorted, and without hidden files, such as those that macOS leaves beside each real one.
file_names names_in(const fs::path& folder, std::error_code& failure) {
  file_names names;
  for (fs::directory_iterator each(folder, failure), end; !failure && each != end;
       each.increment(failure)) {
    std::string name = each->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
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

bool is_safetensors_name(std::string_view name) { return name.ends_with(".safetensors"); }

bool is_any_index(std::string_view name) {
  return name.ends_with(".json") && name.find(".safetensors.") != std::string_view::npos &&
         name.find(".index.") != std::string_view::npos;
}

/// Whether a file stands for a whole set of weights, and is no variant's index.
bool is_plain_set(std::string_view name) {
  return name.ends_with(".safetensors.index.json") ||
         (is_safetensors_name(name) && !is_shard(name));
}

/// The variant comes before the last suffix. Older releases of diffusers put it before the last
/// two.
bool is_set_of(std::string_view name, std::string_view variant) {
  return (name.ends_with(text(".{}.safetensors", variant)) && !is_shard(name)) ||
         name.ends_with(text(".safetensors.index.{}.json", variant)) ||
         name.ends_with(text(".safetensors.{}.index.json", variant));
}

template <class Test>
file_names those_of(file_names names, const Test& wanted) {
  std::erase_if(names, [&](const std::string& name) { return !wanted(name); });
  return names;
}

/// The safetensors files one level down, such as "unet/model.safetensors".
file_names weights_below(const fs::path& folder, const file_names& names) {
  file_names found;
  for (const std::string& name : names) {
    std::error_code not_a_folder;
    for (const std::string& inner : names_in(folder / name, not_a_folder)) {
      if (is_safetensors_name(inner)) found.push_back(text("{}/{}", name, inner));
    }
  }
  return found;
}

[[noreturn]] void explain_absence(const fs::path& folder, const file_names& names) {
  if (std::ranges::count(names, std::string_view(manifest_name)) > 0) {
    throw file_error(folder, "It holds a checkpoint, which load_checkpoint reads", ENOENT);
  }
  if (const auto shard = std::ranges::find_if(names, is_safetensors_name); shard != names.end()) {
    throw file_error(
        folder, text("It holds the shard {}, but no index of the shards", excerpt(*shard)), ENOENT);
  }
  for (const std::string& name : names) {
    if (name.starts_with("pytorch_model")) {
      throw file_error(folder, text("It holds no safetensors, but {}: a pickle, {}", excerpt(name),
                                    pickle_remedy));
    }
  }
  file_names subfolders;
  for (const std::string& each : weights_below(folder, names)) {
    const std::string name = fs::path(each).parent_path();
    if (subfolders.empty() || subfolders.back() != name) subfolders.push_back(name);
  }
  if (subfolders.empty()) {
    throw file_error(folder, "It holds no .safetensors file and no index of shards", ENOENT);
  }
  constexpr std::size_t most_parts = 8;
  throw file_error(folder,
                   text("It holds no .safetensors file itself, but its subfolders {} do. Give the "
                        "path of one",
                        some_of(subfolders, most_parts)),
                   ENOENT);
}

std::string choose(const fs::path& folder, const file_names& names, std::string_view variant) {
  for (const std::string_view usual : usual_names) {
    std::string name(usual);
    if (!variant.empty()) name.insert(name.rfind('.'), text(".{}", variant));
    if (std::ranges::count(names, name) > 0) return name;
  }
  file_names sets = those_of(names, [&](std::string_view name) {
    return variant.empty() ? is_plain_set(name) : is_set_of(name, variant);
  });
  const file_names all = those_of(
      names, [](std::string_view name) { return is_plain_set(name) || is_any_index(name); });
  if (all.empty()) explain_absence(folder, names);
  if (sets.empty() && variant.empty()) sets = all;
  if (sets.size() == 1) return sets.front();
  if (sets.empty()) {
    throw file_error(
        folder,
        text("It holds no weights of the variant {}, but {}", excerpt(variant), some_of(all)),
        ENOENT);
  }
  throw file_error(folder, text("It holds several sets of weights: {}. Give the path of one{}.",
                                some_of(sets), variant.empty() ? ", or its variant" : ""));
}

}  // namespace

folder_weights weights_in(const fs::path& folder, std::string_view variant) {
  std::error_code failure;
  const file_names names = names_in(folder, failure);
  if (failure) throw io_error(folder, "Listing it", failure.value());
  const std::string chosen = choose(folder, names, variant);
  const std::string stem = chosen.substr(0, chosen.find('.'));
  file_names others = those_of(names, [&](const std::string& name) {
    const bool other_variant = !variant.empty() && name.starts_with(stem) &&
                               name.find(text(".{}", variant)) == std::string::npos;
    return is_safetensors_name(name) && name != chosen && !other_variant;
  });
  // The root of a diffusers pipeline may have one file of weights beside those of its parts.
  if (std::ranges::count(names, std::string_view("model_index.json")) > 0) {
    std::ranges::move(weights_below(folder, names), std::back_inserter(others));
  }
  return {folder / chosen, std::move(others)};
}

}  // namespace hostlink::detail
