// A checkpoint is a folder of safetensors and JSON that is replaced as one. Saving one is as
// `save` and `save_async` describe. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/file.hpp>
#include <hostlink/load.hpp>
#include <hostlink/saving.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace hostlink {

struct checkpoint {
  named_arrays tensors = {};
  /// Everything else, as JSON of at most 100 MB and 64 levels.
  std::string state = "null";
};

struct checkpoint_options {
  /// As in `save_options`. Left empty, a size that keeps every writer busy.
  std::optional<std::size_t> shard_size = std::nullopt;
  /// As in `save_options`.
  std::size_t device_budget = 0;
  stream_ref stream = {};
  /// For `save_checkpoint`.
  progress_function progress = nullptr;
  /// As in `save_options`.
  std::optional<bool> every_stream = std::nullopt;
};

HOSTLINK_API void save_checkpoint(const std::filesystem::path& folder, const checkpoint& saved,
                                  const checkpoint_options& options = {});

HOSTLINK_API saving save_checkpoint_async(const std::filesystem::path& folder,
                                          const checkpoint& saved,
                                          const checkpoint_options& options = {});

/// Reads the state, and checks the headers. The tensors are entries of their files, for `copy`, and
/// keep their values through later saves. Needs no GPU.
[[nodiscard]] HOSTLINK_API checkpoint open_checkpoint(const std::filesystem::path& folder,
                                                      const open_options& options = {});

struct loaded_checkpoint {
  std::map<std::string, device_array> tensors;
  std::string state;
};

/// Loads the tensors into new device arrays, as `load` does.
[[nodiscard]] HOSTLINK_API loaded_checkpoint load_checkpoint(const std::filesystem::path& folder,
                                                             const load_options& options = {});

/// Loads the tensors into existing arrays, as `load` does, and returns the state.
HOSTLINK_API std::string load_checkpoint(const named_arrays& into,
                                         const std::filesystem::path& folder,
                                         const load_options& options = {});

}  // namespace hostlink
