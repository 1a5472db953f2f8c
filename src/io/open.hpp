#pragma once

#include <hostlink/file.hpp>

#include <filesystem>

namespace hostlink::detail {

/// `open`, for a caller who can use only safetensors, or only .npy.
tensor_file open_tensors(const std::filesystem::path& path, const open_options& options);
array_ref open_array(const std::filesystem::path& path, const open_options& options);

}  // namespace hostlink::detail
