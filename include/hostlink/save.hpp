// Each call here saves its arrays, in any memory and with any strides, as the work that the GPU has
// at the call leaves them. Whatever fails, `path` holds either its old contents or all of the new
// ones. Each first waits for the last background save, and throws that one's failure if nothing
// else has. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>
#include <hostlink/load.hpp>
#include <hostlink/saving.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <filesystem>
#include <optional>

namespace hostlink {

struct save_options {
  /// For safetensors only.
  file_metadata metadata = {};
  stream_ref stream = {};
  /// For the calls that block.
  progress_function progress = nullptr;
  /// Makes `path` a folder, of an index and shards of at most this many bytes of tensors. A larger
  /// tensor has a shard to itself. They replace the weights that were there.
  std::optional<std::size_t> shard_size = std::nullopt;
  /// For `save_async`: the device memory that its snapshot may take, for a shorter stall. The
  /// next save reuses that and the host's share, and `trim` frees them.
  std::size_t device_budget = 0;
  /// Whether the save is ordered against every stream of the arrays' devices, or `stream` alone.
  /// Left empty, it is true for stream 0, and false for a stream that was created.
  std::optional<bool> every_stream = std::nullopt;
};

/// Writes a safetensors file, or shards. Blocks until they are on the disk.
HOSTLINK_API void save(const std::filesystem::path& path, const named_arrays& tensors,
                       const save_options& options = {});

/// Takes a snapshot of the arrays, which threads then write as `save` would. Host arrays are copied
/// before it returns: if one is pinned, after the GPU's earlier work. The others are copied before
/// the GPU's later work, and must live until then. The first call also pins the snapshot's memory.
HOSTLINK_API saving save_async(const std::filesystem::path& path, const named_arrays& tensors,
                               const save_options& options = {});

/// Writes an .npy file. Blocks until it is on the disk.
HOSTLINK_API void save_array(const std::filesystem::path& path, const array_ref& array,
                             const save_options& options = {});

}  // namespace hostlink
