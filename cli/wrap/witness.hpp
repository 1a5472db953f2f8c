#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace hostlink::cli {

/// Tells a signal that was sent to this process alone from one that the whole job got, which Linux
/// does not. It is an idle child that looks like the command, and so gets what the command gets.
class witness {
 public:
  /// This process must have one thread, and have blocked every signal that it will ask about.
  explicit witness(const std::vector<std::string>& command);
  witness(const witness&) = delete;
  witness& operator=(const witness&) = delete;
  ~witness() { dismiss(); }

  /// Waits briefly for the same signal from the same sender. False if there is no witness.
  bool also_got(const siginfo_t& received);

 private:
  void dismiss();

  pid_t process_ = -1;
  detail::descriptor socket_;
};

}  // namespace hostlink::cli
