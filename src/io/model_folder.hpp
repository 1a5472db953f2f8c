#pragma once

#include <filesystem>

namespace hostlink::detail {

/// The safetensors file or shard index that stands for a model's folder. Throws if there is none,
/// or if it would be a guess.
std::filesystem::path weights_in(const std::filesystem::path& folder);

}  // namespace hostlink::detail
