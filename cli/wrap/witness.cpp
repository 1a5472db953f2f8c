#include "wrap/witness.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <fstream>
#include <iterator>

#include "base/tuning.hpp"

namespace hostlink::cli {
namespace {

/// `pkill` and `killall` must not take the witness for the wrapper, or the command would get
/// nothing.
void look_like(const std::vector<std::string>& command) {
  std::ifstream own("/proc/self/cmdline");
  const std::size_t room = std::distance(std::istreambuf_iterator<char>(own), {});
  std::string line;
  for (const std::string& each : command) line += each + '\0';
  line.resize(room);
  std::ranges::copy(line, program_invocation_name);
  prctl(PR_SET_NAME, "signal-witness");
}

/// Ends when the wrapper does, which closes the socket.
[[noreturn]] void answer_questions(int socket) {
  for (siginfo_t asked{}; read(socket, &asked, sizeof asked) == sizeof asked;) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, asked.si_signo);
    const timespec patience{0, std::chrono::nanoseconds(detail::tuning::witness_patience).count()};
    siginfo_t got{};
    const bool same = sigtimedwait(&only, &got, &patience) > 0 && got.si_pid == asked.si_pid;
    send(socket, &same, sizeof same, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

witness::witness(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  process_ = fork();
  if (process_ == 0) {
    close(ends[0]);
    for (const int each : {STDIN_FILENO, STDOUT_FILENO}) {
      if (each != ends[1]) close(each);
    }
    look_like(command);
    answer_questions(ends[1]);
  }
  close(ends[1]);
  socket_ = detail::descriptor::adopt(ends[0]);
}

bool witness::also_got(const siginfo_t& received) {
  constexpr int longest_wait_ms = 2000;  // It may have been stopped.
  pollfd answer{socket_.get(), POLLIN, 0};
  bool same = false;
  if (process_ < 0 || send(socket_.get(), &received, sizeof received, MSG_NOSIGNAL) < 0 ||
      poll(&answer, 1, longest_wait_ms) != 1 || read(socket_.get(), &same, sizeof same) != 1) {
    dismiss();
  }
  return same;
}

void witness::dismiss() {
  if (process_ < 0) return;
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  process_ = -1;
}

}  // namespace hostlink::cli
