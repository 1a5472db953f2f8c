// One rename, of the folder's commit file, takes it from one whole set of files to the next.
//
// A hidden journal lists the files that an update will create, and those that it will remove once
// it has committed. Whoever next holds the journal's lock removes one list or the other. A file
// that the commit file mentions is never removed.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "io/output_file.hpp"

namespace hostlink::detail {

class folder_update {
 public:
  /// Creates the folder if need be, waits for any other update of it, and clears away the remains
  /// of one that did not end. It removes files on up to `threads`.
  folder_update(std::filesystem::path folder, std::string commit_name, std::size_t threads);
  folder_update(const folder_update&) = delete;
  folder_update& operator=(const folder_update&) = delete;
  /// Removes the old files if the update has committed, and otherwise the new ones.
  ~folder_update();

  /// The commit file's contents, if there is one.
  [[nodiscard]] const std::optional<std::string>& old_commit() const { return old_commit_; }
  [[nodiscard]] bool has(const std::string& name) const;

  /// Comes before any file is created. None of `created` exists, and the new commit file will
  /// mention them all, in ASCII. `retired` are the files that the old one names.
  void announce(const std::vector<std::string>& created, const std::vector<std::string>& retired);
  /// Thread-safe.
  [[nodiscard]] std::unique_ptr<output_file> create(const std::string& name,
                                                    std::uint64_t bytes) const;
  /// Every created file has been finished. `rival` is removed afterwards: a file that readers would
  /// prefer to the commit file.
  void commit(std::string_view contents, const std::string& rival = {});

  /// Gives the new files the mode of this one, if it exists.
  void take_mode_from(const std::string& name);

 private:
  class journal_lock;

  void clear_remains();
  void remove(const std::vector<std::string>& names) const;
  [[nodiscard]] std::optional<std::string> contents_of(const std::string& name) const;

  std::filesystem::path folder_;
  std::string commit_name_;
  std::size_t threads_;
  std::unique_ptr<journal_lock> journal_;
  std::optional<std::string> old_commit_;
  std::optional<mode_t> mode_;
};

/// Eight random hexadecimal digits, for the names of one update's files.
std::string new_token();

}  // namespace hostlink::detail
