#pragma once

#include <sys/stat.h>

#include <hostlink/error.hpp>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace hostlink::detail {

/// The error for a failed system call. `action` completes "... failed".
file_error io_error(const std::filesystem::path& path, std::string_view action, int number = errno);
/// The error for a rename onto `path` that failed.
file_error rename_error(const std::filesystem::path& path, int number = errno);

/// Makes a system call again for as long as signals interrupt it.
template <class Call>
auto uninterrupted(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

/// Owns a file descriptor, which no other program inherits.
class descriptor {
 public:
  descriptor() = default;
  /// Empty, with `errno` set, if the system refuses.
  descriptor(const std::filesystem::path& path, int flags);
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor();

  /// Throws unless `path` is, or becomes, a regular file. Never waits for a pipe's other end.
  static descriptor of_regular_file(const std::filesystem::path& path, int flags);

  /// Takes over what a system call returned.
  static descriptor adopt(int number) {
    descriptor made;
    made.number_ = number;
    return made;
  }

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }
  /// A path to this very file, even after a rename or if it has no name.
  [[nodiscard]] std::string alias() const;
  [[nodiscard]] struct stat status(const std::filesystem::path& path) const;
  /// Some file systems report a failed write only here.
  void close(const std::filesystem::path& path);

 private:
  int number_ = -1;
};

/// Whether bypassing the page cache can pay. Elsewhere, as over a network or through FUSE, the
/// cache is what hides latency.
bool on_local_disk(const descriptor& file);

void write_all(const descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
               std::span<const std::byte> bytes);

/// Puts the names in a folder on the disk. Not every folder can be opened or synced, so it throws
/// only for a failure of the disk.
void sync_folder(const std::filesystem::path& folder);

/// Throws unless `status` is that of a regular file.
void require_regular(const std::filesystem::path& path, const struct stat& status);

/// Throws if the system would read `path` as another, shorter one.
void require_whole_path(const std::filesystem::path& path);

/// The absolute path with every symbolic link followed, whether or not anything is there yet.
std::filesystem::path real_path(const std::filesystem::path& path);

}  // namespace hostlink::detail
