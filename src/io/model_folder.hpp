#pragma once

#include <filesystem>

namespace hostlink::detail {

/// Readers prefer the first.
inline constexpr const char* usual_weights_name = "model.safetensors";
inline constexpr const char* usual_index_name = "model.safetensors.index.json";

/// The safetensors file or shard index that stands for a model's folder. Throws if there is none,
/// or if it would be a guess.
std::filesystem::path weights_in(const std::filesystem::path& folder);

}  // namespace hostlink::detail
