// Each call here reads its arrays, in any memory and with any strides, after the work now in its
// stream. It writes a temporary file, syncs it and then renames it, so `path` holds either its old
// contents or all of the new ones. Blocks. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>
#include <hostlink/load.hpp>
#include <hostlink/stream.hpp>

#include <filesystem>

namespace hostlink {

struct save_options {
  /// For safetensors only.
  file_metadata metadata = {};
  stream_ref stream = {};
  progress_function progress = nullptr;
};

/// Writes a safetensors file.
HOSTLINK_API void save(const std::filesystem::path& path, const named_arrays& tensors,
                       const save_options& options = {});

/// Writes an .npy file.
HOSTLINK_API void save_array(const std::filesystem::path& path, const array_ref& array,
                             const save_options& options = {});

}  // namespace hostlink
