#pragma once

#include <sys/types.h>

#include <filesystem>
#include <utility>

#include "base/descriptor.hpp"

namespace hostlink::detail {

/// Has the saves to one folder take turns, as far as its file system's locks reach. Where there are
/// none, it holds up only this process's other threads. A forked child does not inherit it.
class folder_lock {
 public:
  /// Blocks until it has its turn.
  explicit folder_lock(const std::filesystem::path& folder);
  folder_lock(const folder_lock&) = delete;
  folder_lock& operator=(const folder_lock&) = delete;
  ~folder_lock();

 private:
  /// This process's turn. Closing any descriptor of a file drops the process's lock on it, so only
  /// the thread whose turn it is may open the lock's file.
  class process_turn {
   public:
    explicit process_turn(const std::filesystem::path& folder);
    process_turn(const process_turn&) = delete;
    process_turn& operator=(const process_turn&) = delete;
    ~process_turn();

   private:
    std::pair<dev_t, ino_t> folder_;
  };

  bool try_lock();

  std::filesystem::path path_;
  process_turn turn_;
  descriptor file_;
};

}  // namespace hostlink::detail
