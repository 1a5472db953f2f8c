// Which files of a model's folder are its weights.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace hostlink::detail {

/// Readers prefer the first.
inline constexpr const char* usual_weights_name = "model.safetensors";
inline constexpr const char* usual_index_name = "model.safetensors.index.json";

struct folder_weights {
  /// The safetensors file or shard index that stands for the folder.
  std::filesystem::path chosen;
  /// Every other safetensors file, by its path from the folder. An index's own shards are among
  /// them, and variants that the caller did not ask for are not.
  std::vector<std::string> others;
};

/// Throws if the folder has no weights, or if the choice would be a guess. `variant` may be empty.
folder_weights weights_in(const std::filesystem::path& folder, std::string_view variant);

}  // namespace hostlink::detail
