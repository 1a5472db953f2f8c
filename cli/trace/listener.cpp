#include "trace/listener.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <random>
#include <system_error>
#include <vector>

#include "base/text.hpp"

namespace hostlink::cli {

using detail::descriptor;

trace_listener::trace_listener(recording& into)
    : into_(into),
      name_(detail::text("hostlink-trace-{}-{:08x}", getpid(), std::random_device()())),
      socket_(descriptor::adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0))),
      stopping_(descriptor::adopt(eventfd(0, EFD_CLOEXEC))) {
  const inject::socket_address address(name_);
  if (!socket_ || !stopping_ || bind(socket_.get(), address.get(), address.size) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "Making the trace's socket");
  }
}

void trace_listener::stop() const { eventfd_write(stopping_.get(), 1); }

void trace_listener::accept_all() {
  while (auto accepted =
             descriptor::adopt(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC))) {
    ucred peer{};
    socklen_t size = sizeof peer;
    const bool known = getsockopt(accepted.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    if (known && (peer.uid == geteuid() || peer.uid == 0)) {
      connections_.push_back({std::move(accepted), {into_, peer.pid}});
    }
  }
}

bool trace_listener::read_some(connection& from) {
  std::array<char, 64 * detail::KiB> buffer;
  const ssize_t count =
      detail::uninterrupted([&] { return read(from.socket.get(), buffer.data(), buffer.size()); });
  count > 0 ? from.reader.feed({buffer.data(), static_cast<std::size_t>(count)})
            : from.reader.finish();
  return count > 0;
}

void trace_listener::serve() {
  for (bool stopped = false; !stopped;) {
    std::vector<pollfd> watched{{stopping_.get(), POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    for (const connection& each : connections_) watched.push_back({each.socket.get(), POLLIN, 0});
    poll(watched.data(), watched.size(), -1);
    stopped = watched.front().revents != 0;
    auto ready = watched.begin() + 2;
    for (auto each = connections_.begin(); each != connections_.end(); ++ready) {
      each = ready->revents == 0 || read_some(*each) ? std::next(each) : connections_.erase(each);
    }
    accept_all();
  }
  // A process that outlives the command can send no more.
  for (connection& each : connections_) {
    shutdown(each.socket.get(), SHUT_RD);
    while (read_some(each)) {
    }
  }
  connections_.clear();
}

}  // namespace hostlink::cli
