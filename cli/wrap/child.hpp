#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace hostlink::cli {

/// How a command ended.
struct ending {
  int status = 0;
  int signal = 0;  ///< Not 0 if one killed it.
  double seconds = 0;

  /// Such as "exited with status 3".
  [[nodiscard]] std::string text() const;
  /// Dies of the same signal, or else returns the status.
  [[nodiscard]] int imitate() const;
};

/// The command could not be started.
struct launch_error : std::runtime_error {
  launch_error(const std::string& message, int exit_status)
      : std::runtime_error(message), status(exit_status) {}
  int status;  ///< As a shell's.
};

/// Runs `command` with `variables` added, and with this process's streams, signal mask and signal
/// dispositions. It passes on the signals that other processes send to it alone, and gives up its
/// own stdin and stdout. `started` may start threads; there must be none before.
ending run_child(const std::vector<std::string>& command,
                 const std::map<std::string, std::string>& variables,
                 const std::function<void()>& started = nullptr);

/// As one would type it to a shell.
std::string command_text(const std::vector<std::string>& command);

/// Empty if it is not set.
std::string environment_variable(const char* name);

/// The path of one of the libraries that are installed with the command. Throws if it is missing.
std::string companion_library(const std::string& name);

}  // namespace hostlink::cli
