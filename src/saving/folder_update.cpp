#include "saving/folder_update.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "io/input_file.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* journal_name = ".hostlink-journal";
constexpr const char* draft_name = ".hostlink-commit";

/// What an update has announced.
struct journal_entry {
  std::string commit;
  std::vector<std::string> created;
  std::vector<std::string> retired;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(journal_entry, commit, created, retired)

/// Empty for a journal that was cut short, after which nothing was created.
std::optional<journal_entry> parse_journal(const std::string& contents) {
  try {
    return nlohmann::json::parse(contents).get<journal_entry>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

bool is_directly_in_folder(const std::string& name) {
  return !name.empty() && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

/// The threads of this process that hold a journal, by its device and inode.
struct journal_holders {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, std::thread::id> all;
};

journal_holders& holders() {
  static auto* const instance = new journal_holders;
  return *instance;
}

}  // namespace

/// The journal, open and locked. Its holder may remove it.
class folder_update::journal_lock {
 public:
  explicit journal_lock(fs::path journal) : path(std::move(journal)) {
    wait_until([&](const backoff& pace) {
      if (try_lock()) return poll_result::finished;
      if (!pace.spinning()) std::this_thread::sleep_for(tuning::check_period);
      return poll_result::stalled;
    });
  }
  journal_lock(const journal_lock&) = delete;
  journal_lock& operator=(const journal_lock&) = delete;
  ~journal_lock() {
    if (process::forked()) return;
    const std::lock_guard lock(holders().mutex);
    holders().all.erase(identity_);
    flock(file_.get(), LOCK_UN);  // Closing is not enough while a forked child has the file.
  }

  void replace(std::string_view contents) const {
    if (ftruncate(file_.get(), 0) != 0) throw io_error(path, "Emptying it");
    write_all(file_, path, 0, std::as_bytes(std::span(contents)));
    if (fsync(file_.get()) != 0) throw io_error(path, "Syncing it");
  }

  fs::path path;

 private:
  bool try_lock() {
    file_ = descriptor::of_regular_file(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    const struct stat opened = file_.status(path);
    identity_ = {opened.st_dev, opened.st_ino};
    const std::lock_guard lock(holders().mutex);
    if (const auto held = holders().all.find(identity_); held != holders().all.end()) {
      if (held->second != std::this_thread::get_id()) return false;
      refuse("This thread is in the middle of another save to that folder. Use another folder.");
    }
    if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK || errno == EINTR) return false;
      throw io_error(path, "Locking it, to keep other saves out of the folder,");
    }
    // The last holder may have removed this file since it was opened.
    struct stat named{};
    if (lstat(path.c_str(), &named) != 0 && errno != ENOENT) throw io_error(path, "Locking it");
    if (std::pair(named.st_dev, named.st_ino) != identity_) return false;
    holders().all[identity_] = std::this_thread::get_id();
    return true;
  }

  descriptor file_;
  std::pair<dev_t, ino_t> identity_;
};

folder_update::folder_update(fs::path folder, std::string commit_name, std::size_t threads)
    : folder_(std::move(folder)), commit_name_(std::move(commit_name)), threads_(threads) {
  require_whole_path(folder_);
  std::error_code failure;
  if (fs::create_directories(folder_, failure)) sync_folder(folder_ / "..");
  if (failure) throw io_error(folder_, "Creating the folder", failure.value());
  journal_ = std::make_unique<journal_lock>(folder_ / journal_name);
  clear_remains();
  old_commit_ = contents_of(commit_name_);
  take_mode_from(commit_name_);
}

folder_update::~folder_update() {
  // What cannot be removed now stays in the journal, for the next update.
  process::clean_up([&] {
    clear_remains();
    remove({journal_name});
  });
}

std::optional<std::string> folder_update::contents_of(const std::string& name) const {
  try {
    return input_file(folder_ / name, false).contents();
  } catch (const file_error& failure) {
    if (failure.os_error() != ENOENT) throw;
    return std::nullopt;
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

void folder_update::clear_remains() {
  remove({draft_name});
  const auto entry = parse_journal(contents_of(journal_name).value_or(""));
  if (!entry || !is_directly_in_folder(entry->commit)) return;
  std::string current = contents_of(entry->commit).value_or("");
  std::erase(current, '\0');  // An editor may have saved it as UTF-16.
  const auto mentioned = [&](const std::string& name) {
    return current.find(name) != std::string::npos;
  };
  const bool committed = !entry->created.empty() && mentioned(entry->created.front());
  std::vector<std::string> remains = committed ? entry->retired : entry->created;
  std::erase_if(remains, [&](const std::string& name) {
    return !is_directly_in_folder(name) || mentioned(name);
  });
  if (committed) sync_folder(folder_);
  remove(remains);
}

void folder_update::announce(const std::vector<std::string>& created,
                             const std::vector<std::string>& retired) {
  const nlohmann::json entry = journal_entry{commit_name_, created, retired};
  journal_->replace(entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  sync_folder(folder_);
}

std::unique_ptr<output_file> folder_update::create(const std::string& name,
                                                   std::uint64_t bytes) const {
  return std::make_unique<output_file>(folder_ / name, output_file::new_file{bytes, mode_});
}

void folder_update::commit(std::string_view contents, const std::string& rival) {
  const auto draft = create(draft_name, contents.size());
  draft->write(0, std::as_bytes(std::span(contents)));
  draft->finish();
  sync_folder(folder_);
  const fs::path path = folder_ / commit_name_;
  if (rename(draft->path().c_str(), path.c_str()) != 0) throw io_error(path, "Replacing it");
  sync_folder(folder_);
  if (rival.empty() || !has(rival)) return;
  remove({rival});
  sync_folder(folder_);
}

std::string new_token() { return text("{:08x}", std::random_device()()); }

}  // namespace hostlink::detail
