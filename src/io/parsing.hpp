// What the formats' parsers share. They see bytes, and know nothing of paths.
#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace hostlink::detail {

/// The reason that some bytes are not a valid file. Whoever knows the path adds it.
class malformed : public std::runtime_error {
 public:
  template <class... Args>
  explicit malformed(fmt::format_string<const Args&...> format, const Args&... arguments)
      : std::runtime_error(text(format, arguments...)) {}
};

/// The reason that an array, which may be valid, is not one of numbers that hostlink can read.
class unreadable_type : public malformed {
 public:
  using malformed::malformed;
};

struct file_bytes {
  std::uint64_t size = 0;
  /// Given an offset and a count within `size`.
  std::function<std::string(std::uint64_t, std::size_t)> read;
  /// What the caller says an array holds whose header gives only the size of its elements.
  std::optional<dtype> void_type = std::nullopt;
};

struct zip_member;

struct listed_array {
  std::string name;
  array_ref form;  ///< It has no address.
  std::uint64_t offset = 0;
  /// If this is set, the offset is among the bytes that the member inflates to.
  std::shared_ptr<const zip_member> inflated_from = nullptr;
};

/// Bytes of a file that have a checksum.
struct summed_range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  std::string name{};  ///< Of the tensor that the bytes hold, or else empty.

  [[nodiscard]] std::uint64_t end() const { return offset + size; }
};

/// Those of some ranges, in order and clear of one another, that have bytes from `begin` to `end`.
std::span<const summed_range> overlapping(std::span<const summed_range> ranges, std::uint64_t begin,
                                          std::uint64_t end);

/// The CRC-32s in a checkpoint's manifest.
struct manifest_checksums {
  /// Of the state's file and of each shard's header, by the file's name.
  std::map<std::string, std::uint64_t> files;
  std::map<std::string, std::uint64_t> tensors;
};

struct file_contents {
  std::vector<listed_array> arrays;  ///< In the order of their offsets.
  file_metadata metadata;
  /// For each shard, by its path from this file's folder, the tensors that it is said to hold.
  std::map<std::string, std::vector<std::string>> shards{};
  /// For each array that hostlink cannot read, by its name, the cause.
  std::map<std::string, std::string> unreadable{};
  /// The checksums that the file has of its own bytes.
  std::vector<summed_range> checked{};
  /// A manifest has the first, and from format 2 on the second.
  std::string state_file{};
  std::optional<manifest_checksums> checksums{};
};

/// What comes before a new file's arrays, and where each of those goes, in order.
struct file_layout {
  std::string header;
  std::vector<listed_array> arrays;
};

/// Follows "a pickle, " in a message.
inline constexpr std::string_view pickle_remedy =
    "which this call never runs. hostlink.torch.load reads one that holds tensors.";

inline constexpr std::size_t max_stored_dims = 64;
/// The safetensors format's limit, which serves for other headers and for indexes too.
inline constexpr std::size_t max_header_bytes = 100'000'000;

/// A row-major array with no address. `what` names it if its size overflows.
array_ref form_of(dtype type, const array_ref::extents& shape, std::string_view what);

std::uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(std::uint64_t value, std::size_t bytes);

}  // namespace hostlink::detail
