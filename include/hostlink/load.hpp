// Each call here reads as one transfer, after the work now in its stream, and blocks until the
// bytes have arrived. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/file.hpp>
#include <hostlink/stream.hpp>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace hostlink {

using named_arrays = std::map<std::string, array_ref>;

struct load_options {
  /// Where new arrays go. Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  /// The tensors to read. Left empty, all of them.
  std::optional<std::vector<std::string>> names = std::nullopt;
  /// As for `open`.
  std::optional<bool> direct = std::nullopt;
  stream_ref stream = {};
  progress_function progress = nullptr;
  /// Converts new arrays to this. `load` converts floats only if it is a float type, and integers
  /// only if it is an integer type. It is also the type of an array that NumPy saved as void.
  std::optional<dtype> type = std::nullopt;
  /// Lets existing arrays differ from the file in type, as in `copy_options`.
  bool convert = false;
  /// A large load begins to read while its later arrays are still being allocated.
  device_allocator allocator = nullptr;
  /// As for `open`.
  std::string variant = {};
};

/// The tensors of a safetensors file, a shard index, a model's folder or an .npz file, as new
/// device arrays. Arrays of a similar size share an allocation, which is freed with the last of
/// them.
[[nodiscard]] HOSTLINK_API std::map<std::string, device_array> load(
    const std::filesystem::path& path, const load_options& options = {});

/// Loads into existing arrays, in any memory. Every name, shape and type is checked before any
/// is written. The file and `into` must have the same names, or both have all of `options.names`;
/// but the file may lack an array that is tied to one that it has. Arrays may be views of one
/// another if the file gives their shared bytes the same values.
HOSTLINK_API void load(const named_arrays& into, const std::filesystem::path& path,
                       const load_options& options = {});

/// An .npy file as a new device array, row-major and in the device's byte order.
[[nodiscard]] HOSTLINK_API device_array load_array(const std::filesystem::path& path,
                                                   const load_options& options = {});

}  // namespace hostlink
