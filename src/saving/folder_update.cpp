#include "saving/folder_update.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <system_error>
#include <thread>
#include <unordered_set>
#include <utility>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "io/input_file.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

/// The `.metadata` of thousands of ranks is far larger than any index.
constexpr std::uint64_t max_commit_bytes = std::uint64_t{16} << 30;

/// An update's token follows each of these.
constexpr std::string_view journal_prefix = ".hostlink-journal";
constexpr std::string_view draft_prefix = ".hostlink-commit";

std::string journal_of(std::string_view token) { return text("{}{}", journal_prefix, token); }
std::string draft_of(std::string_view token) { return text("{}{}", draft_prefix, token); }

bool is_directly_in_folder(const std::string& name) {
  return !name.empty() && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

fs::path created_folder(fs::path folder) {
  require_whole_path(folder);
  std::error_code failure;
  if (fs::create_directories(folder, failure)) sync_folder(folder / "..");
  if (failure) throw io_error(folder, "Creating the folder", failure.value());
  return folder;
}

/// Those of the names that occur in `contents`. One pass serves all names with the same ending,
/// since thousands of ranks have as many files, and a commit file of a gigabyte.
std::set<std::string> mentioned_in(std::string_view contents,
                                   const std::vector<std::string>& names) {
  constexpr std::size_t ending_bytes = 5;
  std::map<std::string_view, std::set<std::size_t>> sizes_by_ending;
  const std::unordered_set<std::string_view> wanted(names.begin(), names.end());
  for (const std::string_view name : names) {
    sizes_by_ending[name.substr(name.size() - std::min(name.size(), ending_bytes))].insert(
        name.size());
  }
  std::set<std::string> found;
  for (const auto& [ending, sizes] : sizes_by_ending) {
    for (std::size_t at = contents.find(ending); at != std::string_view::npos;
         at = contents.find(ending, at + 1)) {
      for (const std::size_t size : sizes) {
        const std::size_t end = at + ending.size();
        const std::string_view name = contents.substr(end - std::min(end, size), size);
        if (wanted.contains(name)) found.emplace(name);
      }
    }
  }
  return found;
}

/// The tokens of the updates that have a draft or a journal in the folder.
std::set<std::string> tokens_in(const fs::path& folder) {
  std::set<std::string> tokens;
  for (const std::string& name : names_in_folder(folder)) {
    for (const std::string_view prefix : {journal_prefix, draft_prefix}) {
      if (name.starts_with(prefix)) tokens.insert(name.substr(prefix.size()));
    }
  }
  return tokens;
}

}  // namespace

folder_update::folder_update(fs::path folder, std::string commit_name, std::size_t threads,
                             std::string own_prefix)
    : folder_(created_folder(std::move(folder))),
      threads_(threads),
      own_prefix_(std::move(own_prefix)),
      lock_(folder_),
      entry_{std::move(commit_name), {}, {}} {
  try {
    // Two updates that begin together can each remove the other's draft.
    while (!try_to_begin()) {
      std::this_thread::sleep_for(tuning::check_period * (std::random_device()() % 16) / 16);
    }
    old_commit_ = contents_of(entry_.commit);
    remove_strays();
  } catch (...) {
    process::clean_up([&] { end(); });
    throw;
  }
  take_mode_from(entry_.commit);
}

// What cannot be removed now stays in the journal, for the next update.
folder_update::~folder_update() {
  process::clean_up([&] { end(); });
}

bool folder_update::try_to_begin() {
  token_ = text("-{}", new_token());
  const fs::path draft = folder_ / draft_of(token_);
  if (!descriptor(draft, O_WRONLY | O_CREAT | O_EXCL)) throw io_error(draft, "Creating it");
  std::set<std::string> others = tokens_in(folder_);
  others.erase(token_);
  met_another_ = met_another_ || !others.empty();
  for (const std::string& token : others) remove({draft_of(token)});
  for (const std::string& token : others) {
    const auto journal =
        nlohmann::json::parse(contents_of(journal_of(token)).value_or(""), nullptr, false);
    try {
      clear_remains({journal.at("commit"), journal.at("created"), journal.at("retired")});
    } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch)
      // The journal was cut short, and so nothing was created.
    }
    remove({journal_of(token)});
  }
  return has(draft_of(token_));
}

// While this update has its draft no later one has begun, so every file that was listed before is
// this update's, or that of one which has ended or cannot commit.
void folder_update::remove_strays() const {
  if (own_prefix_.empty()) return;
  std::vector<std::string> strays = names_in_folder(folder_);
  std::erase_if(strays, [&](const std::string& name) { return !name.starts_with(own_prefix_); });
  const std::set<std::string> kept = mentioned_in(contents_of(entry_.commit).value_or(""), strays);
  std::erase_if(strays, [&](const std::string& name) { return kept.contains(name); });
  if (has(draft_of(token_))) remove(strays);
}

std::vector<std::string> folder_update::files_ending_in(std::string_view ending) const {
  std::vector<std::string> names = names_in_folder(folder_);
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
  const std::set<std::string> old = mentioned_in(old_commit_.value_or(""), names);
  std::erase_if(names, [&](const std::string& name) {
    return !old.contains(name) && (own_prefix_.empty() || !name.starts_with(own_prefix_));
  });
  return names;
}

void folder_update::end() {
  process::clean_up([&] { remove_strays(); });
  remove({draft_of(token_)});
  clear_remains(entry_);
  remove({journal_of(token_)});
}

void folder_update::require_draft() const {
  if (has(draft_of(token_))) return;
  throw file_error(folder_,
                   "Another save to this folder began during this one and took its place, or the "
                   "folder was moved. Saves take turns only where the file system's locks reach "
                   "every machine",
                   EBUSY);
}

std::optional<std::string> folder_update::contents_of(const std::string& name) const {
  // NFS calls a file stale that another machine replaces while it is read.
  for (int tries = 1;; ++tries) {
    try {
      return input_file(folder_ / name, false).contents(max_commit_bytes);
    } catch (const file_error& failure) {
      if (failure.os_error() == ENOENT) return std::nullopt;
      if (failure.os_error() != ESTALE || tries == tuning::stale_manifest_tries) throw;
    }
  }
}

bool folder_update::has(const std::string& name) const {
  struct stat status{};
  if (lstat((folder_ / name).c_str(), &status) == 0) return true;
  if (errno != ENOENT) throw io_error(folder_ / name, "Looking for it");
  return false;
}

void folder_update::take_mode_from(const std::string& name) {
  struct stat status{};
  if (stat((folder_ / name).c_str(), &status) == 0) mode_ = status.st_mode & ACCESSPERMS;
}

// Giving a large file's pages back takes about as long as writing them.
void folder_update::remove(const std::vector<std::string>& names) const {
  std::vector<fs::path> paths;
  paths.reserve(names.size());
  for (const std::string& each : names) paths.push_back(folder_ / each);
  std::vector<int> causes(paths.size());
  const auto remove_one = [&](std::size_t index) {
    if (unlink(paths[index].c_str()) != 0 && errno != ENOENT && errno != EISDIR) {
      causes[index] = errno;
    }
  };
  for_each_in_parallel(paths.size(), remove_one, threads_);
  for (std::size_t index = 0; index < paths.size(); ++index) {
    if (causes[index] != 0) throw io_error(paths[index], "Removing it", causes[index]);
  }
}

void folder_update::clear_remains(const journal_entry& entry) const {
  if (entry.created.empty() || !is_directly_in_folder(entry.commit)) return;
  std::string current = contents_of(entry.commit).value_or("");
  std::erase(current, '\0');  // An editor may have saved it as UTF-16.
  const bool committed = !mentioned_in(current, {entry.created.front()}).empty();
  std::vector<std::string> remains = committed ? entry.retired : entry.created;
  const std::set<std::string> kept = mentioned_in(current, remains);
  std::erase_if(remains, [&](const std::string& name) {
    return !is_directly_in_folder(name) || kept.contains(name);
  });
  if (committed) sync_folder(folder_);
  remove(remains);
}

void folder_update::announce(const std::vector<std::string>& created,
                             const std::vector<std::string>& retired) {
  entry_.created = created;
  entry_.retired = retired;
  const nlohmann::json entry{{"commit", entry_.commit}, {"created", created}, {"retired", retired}};
  const std::string journal = entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  unless_stopped([&] {
    output_file file(folder_ / journal_of(token_), output_file::new_file{journal.size(), {}});
    file.append(0, journal);
    file.finish();
  });
  sync_folder(folder_);
}

void folder_update::unless_stopped(const std::function<void()>& work) const {
  require_draft();
  try {
    work();
  } catch (const file_error& failure) {
    if (failure.os_error() == ENOENT || failure.os_error() == ESTALE) require_draft();
    throw;
  }
}

std::unique_ptr<output_file> folder_update::create(const std::string& name,
                                                   std::uint64_t bytes) const {
  require_draft();
  return std::make_unique<output_file>(folder_ / name, output_file::new_file{bytes, mode_});
}

// The journal calls the files new, so whoever finds it with no commit file removes them.
void folder_update::withdraw(const std::vector<std::string>& files) {
  announce(files, {});
  remove({entry_.commit});
  sync_folder(folder_);
}

void folder_update::commit(std::string_view contents, const std::string& rival) {
  const fs::path draft = folder_ / draft_of(token_);
  const fs::path path = folder_ / entry_.commit;
  unless_stopped([&] {
    // Creating the draft anew would undo its removal.
    descriptor file = descriptor::of_regular_file(draft, O_WRONLY | O_NOFOLLOW);
    if (mode_) fchmod(file.get(), *mode_);  // Not every file system has modes.
    write_all(file, draft, 0, std::as_bytes(std::span(contents)));
    if (uninterrupted([&] { return fsync(file.get()); }) != 0) throw io_error(draft, "Syncing it");
    file.close(draft);
    sync_folder(folder_);
    if (rename(draft.c_str(), path.c_str()) == 0) return;
    const int cause = errno;
    // NFS sends a rename again if the reply was lost, and the second one then fails.
    if (cause != ENOENT || contents_of(entry_.commit) != contents) throw rename_error(path, cause);
  });
  sync_folder(folder_);
  if (rival.empty() || !has(rival)) return;
  remove({rival});
  sync_folder(folder_);
}

std::vector<std::string> names_in_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (fs::directory_iterator each(folder, failure), end; !failure && each != end;
       each.increment(failure)) {
    names.push_back(each->path().filename());
  }
  if (failure) throw io_error(folder, "Listing it", failure.value());
  return names;
}

bool is_of_an_update(const std::string& name) {
  return name.starts_with(journal_prefix) || name.starts_with(draft_prefix);
}

std::string new_token() { return text("{:08x}", std::random_device()()); }

}  // namespace hostlink::detail
