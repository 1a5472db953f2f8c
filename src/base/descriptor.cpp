#include "base/descriptor.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <system_error>

#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

file_error lacking(const std::filesystem::path& path, std::string_view fault, int number) {
  return {path,
          text("Its file system {}, as mounts of object stores such as S3 do. A save needs writes "
               "at any offset, and renames. Save to a disk, and copy the files from there",
               fault),
          number};
}

}  // namespace

file_error rename_error(const std::filesystem::path& path, int number) {
  if (number == ENOSYS || number == EOPNOTSUPP) return lacking(path, "refuses renames", number);
  return io_error(path, "Replacing it", number);
}

file_error io_error(const std::filesystem::path& path, std::string_view action, int number) {
  return {path, text("{} failed: {}", action, std::generic_category().message(number)), number};
}

descriptor::descriptor(const std::filesystem::path& path, int flags) {
  require_whole_path(path);
  number_ = uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

descriptor::~descriptor() {
  if (number_ >= 0) ::close(number_);
}

descriptor descriptor::of_regular_file(const std::filesystem::path& path, int flags) {
  descriptor opened(path, flags | O_NONBLOCK | O_NOCTTY);
  if (!opened) throw io_error(path, "Opening it");
  require_regular(path, opened.status(path));
  if (fcntl(opened.get(), F_SETFL, 0) != 0) throw io_error(path, "Opening it");
  return opened;
}

std::string descriptor::alias() const { return text("/proc/self/fd/{}", number_); }

struct stat descriptor::status(const std::filesystem::path& path) const {
  struct stat result{};
  if (fstat(number_, &result) != 0) throw io_error(path, "Asking for its size");
  return result;
}

void descriptor::close(const std::filesystem::path& path) {
  if (::close(std::exchange(number_, -1)) != 0 && errno != EINTR)
    throw io_error(path, "Writing it");
}

bool on_local_disk(const descriptor& file) {
  constexpr std::array<std::uint32_t, 5> local{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                               F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 &&
         std::ranges::count(local, static_cast<std::uint32_t>(system.f_type)) > 0;
}

void write_all(const descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
               std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = uninterrupted([&] {
      return pwrite(file.get(), &bytes[done], bytes.size() - done,
                    static_cast<off_t>(offset + done));
    });
    if (count < 0 && (errno == EINVAL || errno == ESPIPE || errno == EOPNOTSUPP)) {
      throw lacking(path, "takes only writes in order", errno);
    }
    if (count <= 0) throw io_error(path, "Writing it", count < 0 ? errno : EIO);
    done += count;
  }
}

void sync_folder(const std::filesystem::path& folder) {
  const descriptor opened(folder, O_RDONLY | O_DIRECTORY);
  if (opened && fsync(opened.get()) != 0 && errno == EIO) throw io_error(folder, "Syncing it");
}

void require_regular(const std::filesystem::path& path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) throw file_error(path, "It is a folder, not a file", EISDIR);
  if (!S_ISREG(status.st_mode)) {
    throw file_error(path, "It is a pipe, a socket or a device, not a regular file", ESPIPE);
  }
}

std::filesystem::path real_path(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  constexpr int most_links = 40;
  require_whole_path(path);
  std::error_code failure;
  fs::path target = fs::absolute(path, failure);
  if (failure) throw io_error(path, "Opening it", path.empty() ? ENOENT : failure.value());
  // The standard call leaves a link whose target does not exist yet.
  for (int links = 0; fs::is_symlink(target, failure); ++links) {
    target = target.parent_path() / fs::read_symlink(target, failure);
    if (failure || links == most_links) throw io_error(path, "Following its link", ELOOP);
  }
  const fs::path whole = fs::weakly_canonical(target, failure);
  return failure ? target : whole;  // Opening the path will say what is wrong with it.
}

void require_whole_path(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    refuse("The path holds a null character.");
  }
}

}  // namespace hostlink::detail
