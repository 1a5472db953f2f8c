#include "base/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::detail {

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

void require_regular(const std::filesystem::path& path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) throw file_error(path, "It is a folder, not a file", EISDIR);
  if (!S_ISREG(status.st_mode)) {
    throw file_error(path, "It is a pipe, a socket or a device, not a regular file", ESPIPE);
  }
}

void require_whole_path(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    refuse("The path holds a null character.");
  }
}

}  // namespace hostlink::detail
