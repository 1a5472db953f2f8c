#include "io/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/text.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

}  // namespace

output_file::temporary_name::~temporary_name() {
  if (!path.empty()) unlink(path.c_str());
}

output_file::output_file(fs::path path, in_place where)
    : path_(std::move(path)),
      file_(descriptor::of_regular_file(path_, O_WRONLY | O_CREAT)),
      origin_(where.origin) {}

output_file::output_file(fs::path path, std::uint64_t bytes, bool cached) : path_(std::move(path)) {
  replaced_ = real_path(path_);
  struct stat old{};
  const bool exists = stat(replaced_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) throw io_error(path_, "Opening it");
  if (exists) require_regular(path_, old);
  // A rename would not ask.
  if (exists && faccessat(AT_FDCWD, replaced_.c_str(), W_OK, AT_EACCESS) != 0) {
    throw io_error(path_, "Replacing it");
  }
  create_replacement();
  if (exists) {
    // Best effort: not every file system has modes, and only root may give a file away.
    if (fchown(file_.get(), old.st_uid, old.st_gid) != 0) {
      [[maybe_unused]] const int ignored = fchown(file_.get(), -1, old.st_gid);
    }
    fchmod(file_.get(), old.st_mode & ACCESSPERMS);
  }
  prepare_for(bytes, cached);
}

output_file::output_file(fs::path path, const new_file& wanted)
    : path_(std::move(path)), file_(path_, O_WRONLY | O_CREAT | O_EXCL) {
  if (!file_) throw io_error(path_, "Creating it");
  if (wanted.mode) fchmod(file_.get(), *wanted.mode);  // Not every file system has modes.
  prepare_for(wanted.bytes, false);
}

void output_file::prepare_for(std::uint64_t bytes, bool cached) {
  synced_ = true;
  if (!cached && bytes >= tuning::write_window_bytes && on_local_disk(file_)) {
    direct_ = descriptor(file_.alias(), O_WRONLY | O_DIRECT);
    direct_works_ = static_cast<bool>(direct_);
  }
  // A disk that is too full shows now, and not after most of the writing.
  const int reserved =
      uninterrupted([&] { return fallocate(file_.get(), 0, 0, static_cast<off_t>(bytes)); });
  if (reserved != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    const int cause = errno;
    throw io_error(path_, text("Making room for {}", size_text(bytes)), cause);
  }
}

fs::path output_file::new_name() const {
  std::random_device random;
  return replaced_.parent_path() / text(".hostlink-{:08x}{:08x}.tmp", random(), random());
}

// A file with no name leaves nothing behind if the process is killed.
void output_file::create_replacement() {
  file_ = descriptor(replaced_.parent_path(), O_WRONLY | O_TMPFILE);
  if (file_ && access(file_.alias().c_str(), F_OK) == 0) return;
  fs::path name = new_name();
  descriptor named(name, O_WRONLY | O_CREAT | O_EXCL);
  if (!named) throw io_error(path_, "Creating a file in its folder");
  file_ = std::move(named);
  temporary_.path = std::move(name);
}

void output_file::finish() {
  direct_ = {};
  if (synced_ && uninterrupted([&] { return fsync(file_.get()); }) != 0) {
    throw io_error(path_, "Syncing it");
  }
  if (replaced_.empty()) {
    file_.close(path_);
    return;
  }
  if (temporary_.path.empty()) {
    fs::path name = new_name();
    if (linkat(AT_FDCWD, file_.alias().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw io_error(path_, "Naming the new file");
    }
    temporary_.path = std::move(name);
  }
  file_.close(path_);
  if (rename(temporary_.path.c_str(), replaced_.c_str()) != 0) throw rename_error(path_);
  temporary_.path.clear();
  sync_folder(replaced_.parent_path());
}

void output_file::write(std::uint64_t offset, std::span<const std::byte> src,
                        const piece_function& after_piece) {
  offset += origin_;
  const auto pass = [&](std::size_t bytes) {
    if (after_piece) after_piece(offset - origin_, src.first(bytes));
    offset += bytes;
    src = src.subspan(bytes);
  };
  const std::size_t whole_blocks = src.size() - (src.size() % array_file::block_bytes);
  if (writes_directly() && whole_blocks > 0) {
    const ssize_t count = uninterrupted([&] {
      return pwrite(direct_.get(), src.data(), whole_blocks, static_cast<off_t>(offset));
    });
    // Whatever the refusal, the buffered write that follows either works or says why not.
    if (count < 0) direct_works_ = false;
    if (count > 0) pass(count);
  }
  const std::size_t buffered = src.size();
  while (!src.empty()) {
    const std::size_t bytes =
        std::min(src.size(), after_piece ? tuning::summed_write_bytes : buffered);
    write_all(file_, path_, offset, src.first(bytes));
    pass(bytes);
  }
  // The disk works while the rest is copied, which leaves the sync little to do.
  if (synced_ && buffered >= tuning::min_direct_bytes) {
    sync_file_range(file_.get(), static_cast<off_t>(offset - buffered),
                    static_cast<off_t>(buffered), SYNC_FILE_RANGE_WRITE);
  }
}

}  // namespace hostlink::detail
