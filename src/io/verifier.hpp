#pragma once

#include <hostlink/verify.hpp>

#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "io/input_file.hpp"
#include "io/zip.hpp"

namespace hostlink::detail {

/// Checks the structure of files as they are added, and then their checksums.
class verifier {
 public:
  /// A file, or a folder to search.
  void add(const std::filesystem::path& path);
  verification finish(const progress_function& progress);

 private:
  /// A file whose structure is right.
  struct sound_file {
    std::shared_ptr<const input_file> file;
    bool has_checksums;
    std::vector<zip_member> deflated{};
  };

  void add_folder(const std::filesystem::path& folder);
  void add_file(const std::filesystem::path& path);
  void add_by_format(const std::shared_ptr<input_file>& file);
  void add_archive(const std::shared_ptr<input_file>& file);
  void add_index(const std::shared_ptr<input_file>& file);
  void add_distributed(const std::filesystem::path& metadata);
  /// Runs a check of one file, unless that has had one, and records any damage that it throws.
  void once(const std::filesystem::path& path, const std::function<void()>& check);
  /// Returns false if `check` threw for damage, which is then recorded.
  bool passes(const std::filesystem::path& path, const std::function<void()>& check);

  std::set<std::filesystem::path> met_;
  std::vector<sound_file> sound_;
  verification result_;
};

}  // namespace hostlink::detail
