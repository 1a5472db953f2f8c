#include "saving/folder_lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <thread>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"

namespace hostlink::detail {
namespace {

/// The threads of this process whose turn it is, by the folder's device and inode.
struct folder_holders {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, std::thread::id> all;
};

folder_holders& holders() {
  static auto* const instance = new folder_holders;
  return *instance;
}

template <class Attempt>
void retry_slowly(const Attempt& attempt) {
  wait_until([&](const backoff& pace) {
    if (attempt()) return poll_result::finished;
    if (!pace.spinning()) std::this_thread::sleep_for(tuning::check_period);
    return poll_result::stalled;
  });
}

}  // namespace

folder_lock::process_turn::process_turn(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) throw io_error(folder, "Opening it");
  folder_ = {status.st_dev, status.st_ino};
  retry_slowly([&] {
    const std::lock_guard lock(holders().mutex);
    const auto [holder, is_new] = holders().all.emplace(folder_, std::this_thread::get_id());
    if (!is_new && holder->second == std::this_thread::get_id()) {
      refuse("This thread is in the middle of another save to that folder. Use another folder.");
    }
    return is_new;
  });
}

folder_lock::process_turn::~process_turn() {
  if (process::forked()) return;
  const std::lock_guard lock(holders().mutex);
  holders().all.erase(folder_);
}

folder_lock::folder_lock(const std::filesystem::path& folder)
    : path_(folder / ".hostlink-lock"), turn_(folder) {
  retry_slowly([this] { return try_lock(); });
}

folder_lock::~folder_lock() {
  if (!process::forked()) unlink(path_.c_str());
}

bool folder_lock::try_lock() {
  file_ = {};
  file_ = descriptor::of_regular_file(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
  // Any other refusal means that the file system has no locks.
  if (lockf(file_.get(), F_TLOCK, 0) != 0) {
    return errno != EAGAIN && errno != EACCES && errno != EINTR;
  }
  // The last holder may have removed this file since it was opened.
  struct stat named{};
  if (lstat(path_.c_str(), &named) != 0) {
    if (errno == ENOENT) return false;
    throw io_error(path_, "Locking it");
  }
  struct stat opened{};
  if (fstat(file_.get(), &opened) != 0 && errno != ESTALE) throw io_error(path_, "Locking it");
  return named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

}  // namespace hostlink::detail
