// Files of arrays, opened lazily, and raw bytes of any file.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hostlink {

/// Hears the bytes that are done and their total, on the calling thread: about ten times a second,
/// and once when they are equal. Throwing stops the transfer, and the caller gets the exception.
using progress_function = std::function<void(std::size_t, std::size_t)>;

using file_metadata = std::map<std::string, std::string>;

struct open_options {
  /// Whether large reads bypass the page cache, where the file system allows it. Left empty, those
  /// do that would have to wait for a local disk anyway.
  std::optional<bool> direct = std::nullopt;
  /// Chooses among the sets of weights in a folder, as "fp16" does `model.fp16.safetensors`.
  std::string variant = {};
};

/// The arrays in a file, or in a model's shards, none of which has been read. Thread-safe.
class HOSTLINK_API tensor_file {
 public:
  struct entry {
    std::string name;
    array_ref array;  ///< Slice it, then give it to `copy` or a pipeline.
  };

  /// Weights that lie beside the entries, and are not among them.
  struct omission {
    std::filesystem::path file;
    std::string tensor = {};  ///< Empty where the whole file was passed over.
    std::string cause = {};   ///< Empty unless hostlink cannot read the tensor.
  };

  tensor_file(std::filesystem::path path, std::vector<entry> entries, file_metadata metadata,
              std::vector<omission> passed_over = {});

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] const file_metadata& metadata() const noexcept { return metadata_; }
  /// In the order in which they are stored.
  [[nodiscard]] std::span<const entry> entries() const noexcept { return entries_; }
  /// A folder's other files of weights, the tensors of shards that their index omits, and the
  /// arrays of an .npz file that are not numeric.
  [[nodiscard]] std::span<const omission> passed_over() const noexcept { return passed_over_; }
  /// Null if there is none.
  [[nodiscard]] const array_ref* find(std::string_view name) const;
  /// Throws if there is none.
  [[nodiscard]] const array_ref& operator[](std::string_view name) const;

 private:
  std::filesystem::path path_;
  std::vector<entry> entries_;
  std::vector<std::pair<std::size_t, std::size_t>> by_hash_;  // With the index of its entry.
  file_metadata metadata_;
  std::vector<omission> passed_over_;
};

/// Reads and checks the headers of a safetensors file, a shard index, a model's folder or an .npz
/// file; or of an .npy file, whose one entry is "array". Needs no GPU. The files stay open while
/// any entry lives.
[[nodiscard]] HOSTLINK_API tensor_file open(const std::filesystem::path& path,
                                            const open_options& options = {});

struct byte_range_options {
  std::uint64_t offset = 0;  ///< In the file.
  stream_ref stream = {};
  progress_function progress = nullptr;
};

/// Fills `dst`, in any memory and in row-major order, with the bytes of any regular file. Blocks.
HOSTLINK_API void read_bytes(const array_ref& dst, const std::filesystem::path& path,
                             const byte_range_options& options = {});

/// Writes `src` into a file, which is created if need be and never shortened. Blocks until the
/// system has the bytes, but does not sync them; unlike `save`, it changes the file in place.
HOSTLINK_API void write_bytes(const std::filesystem::path& path, const array_ref& src,
                              const byte_range_options& options = {});

}  // namespace hostlink
