#pragma once

#include <hostlink/api.hpp>
#include <hostlink/file.hpp>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace hostlink {

struct verification {
  struct damage {
    std::filesystem::path file;
    /// Empty unless the damage is within one tensor.
    std::string tensor;
    std::string cause;
  };

  std::vector<damage> damaged;
  /// The files whose checksums are all right.
  std::vector<std::filesystem::path> intact;
  /// The files that have no checksums. Their structure is right, and their values may not be.
  std::vector<std::filesystem::path> unchecked;
  /// The bytes that were compared with a checksum.
  std::uint64_t checked_bytes = 0;
};

/// Checks a file that hostlink loads, or all of those in a folder and the folders within it.
/// Blocks, and needs no GPU. Thread-safe.
///
/// Damage is a result. It throws if a file cannot be read or is of a later format, or if the folder
/// has nothing to check.
[[nodiscard]] HOSTLINK_API verification verify(const std::filesystem::path& path,
                                               const progress_function& progress = nullptr);

}  // namespace hostlink
