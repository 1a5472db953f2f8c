#include "io/file_system.hpp"

#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <fstream>

namespace hostlink::test {
namespace {

std::atomic<file_system*> current{nullptr};

/// Whether the call is to fail, in which case `errno` is set.
template <class Hook, class... Arguments>
bool refused(Hook file_system::* hook, Arguments&... arguments) {
  const file_system* hooks = current.load();
  const int number = hooks != nullptr && hooks->*hook ? (hooks->*hook)(arguments...) : 0;
  if (number != 0) errno = number;
  return number != 0;
}

bool refused(const char* name) { return refused(&file_system::on_any, name); }

file_system::request request_of(int descriptor, std::size_t bytes, off_t offset) {
  return {bytes, offset, (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0};
}

}  // namespace

file_system::file_system() { current = this; }
file_system::~file_system() { current = nullptr; }

bytes contents_of(const std::filesystem::path& path) {
  bytes contents(std::filesystem::file_size(path));
  std::ifstream(path).read(reinterpret_cast<char*>(contents.data()), std::ssize(contents));
  return contents;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

int __real_open(const char*, int, ...);
ssize_t __real_pread(int, void*, std::size_t, off_t);
ssize_t __real_pwrite(int, const void*, std::size_t, off_t);
int __real_fsync(int);

int __wrap_open(const char* path, int flags, mode_t mode) {
  return refused("open") || refused(&file_system::on_open, flags) ? -1
                                                                  : __real_open(path, flags, mode);
}

ssize_t __wrap_pread(int descriptor, void* data, std::size_t size, off_t offset) {
  auto request = request_of(descriptor, size, offset);
  if (refused("pread") || refused(&file_system::on_read, request)) return -1;
  return __real_pread(descriptor, data, request.bytes, offset);
}

ssize_t __wrap_pwrite(int descriptor, const void* data, std::size_t size, off_t offset) {
  auto request = request_of(descriptor, size, offset);
  if (refused("pwrite") || refused(&file_system::on_write, request)) return -1;
  return __real_pwrite(descriptor, data, request.bytes, offset);
}

int __wrap_fsync(int descriptor) {
  return refused("fsync") || refused(&file_system::on_sync) ? -1 : __real_fsync(descriptor);
}

int __real_close(int);
int __wrap_close(int descriptor) {
  const int result = __real_close(descriptor);  // Linux closes a file whatever it returns.
  return refused("close") ? -1 : result;
}

#define WRAP(name, parameters, arguments) \
  int __real_##name parameters;           \
  int __wrap_##name parameters { return refused(#name) ? -1 : __real_##name arguments; }

WRAP(fallocate, (int file, int mode, off_t offset, off_t size), (file, mode, offset, size))
WRAP(fchmod, (int file, mode_t mode), (file, mode))
WRAP(linkat, (int in, const char* from, int at, const char* to, int how), (in, from, at, to, how))
WRAP(lockf, (int file, int action, off_t size), (file, action, size))
WRAP(rename, (const char* from, const char* to), (from, to))
WRAP(unlink, (const char* path), (path))
WRAP(fstat, (int file, void* status), (file, status))
WRAP(lstat, (const char* path, void* status), (path, status))
WRAP(stat, (const char* path, void* status), (path, status))
#undef WRAP
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

}  // namespace hostlink::test
