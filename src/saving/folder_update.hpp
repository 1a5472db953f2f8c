// One rename, of the folder's commit file, takes it from one whole set of files to the next.
//
// An update begins by creating its own hidden draft of the commit file, and removing every other
// update's. An update without its draft can never commit, so at most one of those that overlap
// does, whether or not locks work. Each update's journal lists the files that it will create, and
// those that it will remove once it has committed. Once its draft is gone, anyone may remove one
// list or the other. A file that the commit file mentions is never removed.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "io/output_file.hpp"
#include "saving/folder_lock.hpp"

namespace hostlink::detail {

class folder_update {
 public:
  /// Creates the folder if need be, waits for any other update whose lock it can see, stops the
  /// rest, and clears away their remains. It removes files on up to `threads`.
  ///
  /// Other processes may create files for the update before it is announced, if their names begin
  /// with `own_prefix`. Every such file that the commit file does not mention is then removed.
  folder_update(std::filesystem::path folder, std::string commit_name, std::size_t threads,
                std::string own_prefix = {});
  folder_update(const folder_update&) = delete;
  folder_update& operator=(const folder_update&) = delete;
  /// Removes the old files if the update has committed, and otherwise the new ones.
  ~folder_update();

  /// The commit file's contents, if there is one.
  [[nodiscard]] const std::optional<std::string>& old_commit() const { return old_commit_; }
  [[nodiscard]] const std::string& commit_name() const { return entry_.commit; }
  /// The folder's files with this ending that the commit file mentions, or that have `own_prefix`.
  [[nodiscard]] std::vector<std::string> files_ending_in(std::string_view ending) const;
  /// Whether it stopped an update, which may yet write or remove files under the names it chose.
  [[nodiscard]] bool met_another() const { return met_another_; }
  [[nodiscard]] bool has(const std::string& name) const;

  /// Comes before `create`. None of `created` is an old file, and the new commit file will
  /// mention them all, in ASCII. `retired` are the files that the old one names.
  void announce(const std::vector<std::string>& created, const std::vector<std::string>& retired);
  /// Thread-safe.
  [[nodiscard]] std::unique_ptr<output_file> create(const std::string& name,
                                                    std::uint64_t bytes) const;
  /// Runs work on the update's files. If that fails since another update has stopped this one and
  /// removed them, the error says so.
  void unless_stopped(const std::function<void()>& work) const;
  /// Every created file has been finished. `rival` is removed afterwards: a file that readers would
  /// prefer to the commit file.
  void commit(std::string_view contents, const std::string& rival = {});

  /// In place of those: removes the commit file, and then the `files` that it names.
  void withdraw(const std::vector<std::string>& files);

  /// Gives the new files the mode of this one, if it exists.
  void take_mode_from(const std::string& name);

 private:
  /// What an update has announced.
  struct journal_entry {
    std::string commit;
    std::vector<std::string> created;
    std::vector<std::string> retired;
  };

  bool try_to_begin();
  void end();
  void remove_strays() const;
  void clear_remains(const journal_entry& entry) const;
  /// Throws if another update has removed this one's draft.
  void require_draft() const;
  void remove(const std::vector<std::string>& names) const;
  [[nodiscard]] std::optional<std::string> contents_of(const std::string& name) const;

  std::filesystem::path folder_;
  std::size_t threads_;
  std::string own_prefix_;
  folder_lock lock_;
  std::string token_;
  journal_entry entry_;
  bool met_another_ = false;
  std::optional<std::string> old_commit_;
  std::optional<mode_t> mode_;
};

std::vector<std::string> names_in_folder(const std::filesystem::path& folder);

/// Whether a file of that name shows an update that is at work, or was killed.
bool is_of_an_update(const std::string& name);

/// Eight random hexadecimal digits, for the names of one update's files.
std::string new_token();

}  // namespace hostlink::detail
