#include "wrap/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "wrap/witness.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): these run while the process has one thread.
namespace hostlink::cli {
namespace {

/// All but those that stop a job, which must stop this process too, and those of its own faults.
sigset_t handled_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int each : {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    sigdelset(&signals, each);
  }
  return signals;
}

/// Returns only if it fails.
void become(const std::vector<std::string>& command,
            const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& each : command) arguments.push_back(const_cast<char*>(each.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
}

/// `timeout` signals its child and then the group, which a program by itself takes as one signal.
void drop_pending(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  const timespec at_once{};
  if (signal < SIGRTMIN) sigtimedwait(&only, nullptr, &at_once);
}

int wait_and_forward(pid_t child, const sigset_t& signals, witness& bystander) {
  for (;;) {
    int status = 0;
    if (waitpid(child, &status, WNOHANG) == child) return status;
    siginfo_t received{};
    if (sigwaitinfo(&signals, &received) < 0 || received.si_signo == SIGCHLD) continue;
    // What a terminal sends reaches the whole job by itself.
    const bool from_a_process = received.si_code <= 0;
    if (bystander.also_got(received) && getpgid(child) == getpgrp()) {
      drop_pending(received.si_signo);
    } else if (from_a_process && received.si_pid != child && received.si_pid != getpid()) {
      kill(child, received.si_signo);
    }
  }
}

}  // namespace

std::string ending::text() const {
  if (signal != 0) return detail::text("was killed by signal {} ({})", signal, strsignal(signal));
  return detail::text("exited with status {}", status);
}

int ending::imitate() const {
  if (signal == 0) return status;
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  return 128 + signal;
}

ending run_child(const std::vector<std::string>& command,
                 const std::map<std::string, std::string>& variables,
                 const std::function<void()>& started) {
  const auto start = std::chrono::steady_clock::now();
  const sigset_t signals = handled_signals();
  sigset_t mask;
  sigprocmask(SIG_BLOCK, &signals, &mask);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  witness bystander(command);
  std::array<int, 2> ends{-1, -1};
  const pid_t parent = getpid();
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "Starting the command");
  if (child == 0) {
    // The one signal that cannot be passed on.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    become(command, variables);
    const int cause = errno;
    _exit(write(ends[1], &cause, sizeof cause) > 0 ? 127 : 126);
  }
  close(ends[1]);
  const auto failures = detail::descriptor::adopt(ends[0]);
  if (int cause = 0; read(failures.get(), &cause, sizeof cause) > 0) {
    waitpid(child, nullptr, 0);
    throw launch_error(
        detail::text("Cannot run \"{}\": {}.", command.front(),
                     cause == ENOENT ? "the command was not found" : std::strerror(cause)),
        cause == ENOENT ? 127 : 126);
  }
  // So that a pipe's other end notices when the command closes its own.
  const detail::descriptor nothing("/dev/null", O_RDWR);
  for (const int each : {STDIN_FILENO, STDOUT_FILENO}) {
    if (fcntl(each, F_GETFD) == 0) dup2(nothing.get(), each);
  }
  if (started) started();
  const int status = wait_and_forward(child, signals, bystander);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

std::string command_text(const std::vector<std::string>& command) {
  std::string line;
  for (const std::string& each : command) {
    const bool plain =
        !each.empty() && each.find_first_of(" \t\n'\"\\$`&|;<>()*?[]#~!{}") == std::string::npos;
    std::string quoted = "'";
    for (const char letter : each)
      quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    line += (line.empty() ? "" : " ") + (plain ? each : quoted + "'");
  }
  return line;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string companion_library(const std::string& name) {
  const auto own = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  // In the build's folder, the wheel, and an installation.
  for (const char* folder : {".", "../lib", HOSTLINK_LIBRARIES_FROM_COMMAND}) {
    const auto path = (own / folder / name).lexically_normal();
    if (exists(path)) return path;
  }
  throw std::runtime_error(
      detail::text("{} was not found near {}. Install hostlink again; for trace, build it where "
                   "CUPTI's headers are.",
                   name, own.native()));
}

}  // namespace hostlink::cli
// NOLINTEND(concurrency-mt-unsafe)
