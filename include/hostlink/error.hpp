#pragma once

#include <hostlink/api.hpp>

#include <memory>
#include <stdexcept>
#include <string>

namespace hostlink {

/// What went wrong, for programs. `error::what()` says it for people.
enum class errc {
  invalid_argument = 1,  ///< A bad argument or setting. Nothing was written.
  no_device,             ///< No driver, a driver that is too old, or no GPU.
  out_of_device_memory,
  out_of_pinned_memory,  ///< The pinned limit was reached, or the system refused to pin.
  capturing,             ///< The call cannot be part of a CUDA graph.
  cuda,                  ///< A CUDA call or launch was refused. The context is still usable.
  device_fault,          ///< The context is dead. Only a new process recovers.
  process_state,         ///< The process is a forked child, or is exiting.
  out_of_range,          ///< An index is outside its array.
  bad_file,              ///< A file is malformed, or changed while it was read. A `file_error`.
  io,                    ///< The system refused or failed a call on a file. A `file_error`.
  overflow,              ///< An integer does not fit the type that it is converted to.
  unsupported,           ///< The device or the system lacks a trait, which the message names.
  out_of_host_memory,    ///< The host has too little memory available for a stash or a snapshot.
};

/// A position in source code. `place::here()` as a default argument gives the caller's.
struct place {
  const char* file = "";
  int line = 0;

  static constexpr place here(const char* file = __builtin_FILE(),
                              int line = __builtin_LINE()) noexcept {
    return {file, line};
  }
};

/// The exception that hostlink throws.
class HOSTLINK_API error : public std::runtime_error {
 public:
  error(errc code, const std::string& message, int cuda_status = 0, place where = place::here());

  [[nodiscard]] errc code() const noexcept { return code_; }
  /// The `cudaError_t` behind the error, or 0 if CUDA reported none.
  [[nodiscard]] int cuda_status() const noexcept { return cuda_status_; }
  /// Where the error was noticed: for `check`, the line that called it.
  [[nodiscard]] place where() const noexcept { return where_; }
  /// Whether every later CUDA call in this process will fail too.
  [[nodiscard]] bool sticky() const noexcept { return code_ == errc::device_fault; }

 private:
  errc code_;
  int cuda_status_;
  place where_;
};

/// An `errc::invalid_argument` for an element type: types that differ, or that do not convert.
class HOSTLINK_API type_error : public error {
 public:
  explicit type_error(const std::string& message, place where = place::here())
      : error(errc::invalid_argument, message, 0, where) {}
};

/// An error that concerns one file, which its message names too.
class HOSTLINK_API file_error : public error {
 public:
  /// `os_error` is an `errno`, or 0 for a file that is malformed.
  file_error(const std::string& path, const std::string& cause, int os_error = 0,
             place where = place::here());

  [[nodiscard]] const std::string& path() const noexcept { return details_->path; }
  /// The message without the path.
  [[nodiscard]] const std::string& cause() const noexcept { return details_->cause; }
  [[nodiscard]] int os_error() const noexcept { return details_->os_error; }

 private:
  struct details {
    std::string path;
    std::string cause;
    int os_error;
  };
  std::shared_ptr<const details> details_;  // Shared, since copying an exception must not throw.
};

/// Throws `error` unless `cuda_status`, a `cudaError_t` or a `CUresult`, is success. Thread-safe.
HOSTLINK_API void check(int cuda_status, place where = place::here());

}  // namespace hostlink
