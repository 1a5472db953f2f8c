// The test program is linked so that the library's calls on files pass through here.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>

#include "support/support.hpp"

namespace hostlink::test {

/// While it lives, its functions see each call first. They return an `errno` to fail it with, or 0,
/// and run on many threads at once.
struct file_system {
  struct request {
    std::size_t bytes;  ///< May be lowered, for a short read or write.
    off_t offset;
    bool direct;
  };

  file_system();
  file_system(const file_system&) = delete;
  file_system& operator=(const file_system&) = delete;
  ~file_system();

  std::function<int(int flags)> on_open;
  std::function<int(request&)> on_read;
  std::function<int(request&)> on_write;
  std::function<int()> on_sync;
  /// Sees those calls, and every other that a save makes, by name.
  std::function<int(const char*)> on_any;
};

bytes contents_of(const std::filesystem::path& path);

inline array_ref as_array(const memory& of) {
  return {of.data(), {static_cast<std::int64_t>(of.size())}};
}

}  // namespace hostlink::test
