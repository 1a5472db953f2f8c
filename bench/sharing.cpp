// Pageable copies on a machine that has other work: hostlink beside plain CUDA under the same load.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <deque>
#include <future>
#include <stdexcept>
#include <thread>
#include <vector>

#include "harness.hpp"
#include "sections.hpp"

namespace bench {
namespace {

/// A pageable buffer and a stream of its own.
class endpoint_pair {
 public:
  explicit endpoint_pair(std::size_t bytes)
      : source_(bytes, kind), result_(bytes, kind), device_(bytes) {
    hostlink::copy(device_.data(), source_.data(), bytes);
  }

  void move(way which, bool ours) {
    const copier copy = ours ? hostlink_blocking(stream_) : plain_cuda(stream_);
    which == way::upload ? copy(device_.data(), source_.data(), size())
                         : copy(result_.data(), device_.data(), size());
  }

  void prepare(way which) {
    if (which == way::download) return;
    hostlink::check(cudaMemsetAsync(device_.data(), 0, size(), stream_));
    stream_.sync();
  }

  void verify(way which) {
    if (which == way::upload) move(way::download, true);
    check_and_spoil(result_.data(), source_.data(), size());
  }

  [[nodiscard]] std::size_t size() const { return source_.size(); }

 private:
  static constexpr auto kind = hostlink::memory_kind::pageable;
  host_memory source_;
  host_memory result_;
  hostlink::device_buffer<std::byte> device_;
  hostlink::stream stream_;
};

/// Each of `ways` is a thread's, and together they move 512 MiB. `before` hears whose turn it is.
void compare_under(std::string_view load, const std::vector<way>& ways,
                   const std::function<void(bool)>& before = nullptr) {
  constexpr std::size_t total = 512 * MiB;
  std::deque<endpoint_pair> pairs;
  while (pairs.size() < ways.size()) pairs.emplace_back(total / ways.size());
  std::array<std::vector<double>, 2> seconds;
  for (int turn = 0; turn < 8; ++turn) {
    const bool ours = turn % 2 == 1;
    if (before) before(ours);
    for (std::size_t at = 0; at < ways.size(); ++at) pairs[at].prepare(ways[at]);
    seconds.at(turn % 2).push_back(seconds_of([&] {
      std::vector<std::future<void>> threads(ways.size());
      for (std::size_t at = 0; at < ways.size(); ++at) {
        threads[at] = std::async(std::launch::async, [&, at] { pairs[at].move(ways[at], ours); });
      }
      for (auto& each : threads) each.get();
    }));
    for (std::size_t at = 0; at < ways.size(); ++at) pairs[at].verify(ways[at]);
  }
  const double plain = summarize(seconds[0]).median;
  const double ours = summarize(seconds[1]).median;
  report(load,
         fmt::format("{:.1f} GB/s, {:.1f} × CUDA's {:.1f}", gb_per_s(total, ours), plain / ours,
                     gb_per_s(total, plain)),
         "1 ×", ours <= plain);
}

void each_way_under(std::string_view load, std::size_t threads,
                    const std::function<void(bool)>& before = nullptr) {
  for (const way which : {way::upload, way::download}) {
    compare_under(fmt::format("{}, {}", name_of(which), load), std::vector(threads, which), before);
  }
}

std::atomic<bool> neighbour_uses_hostlink{false};

}  // namespace

void neighbour() {
  alarm(60);
  for (const int each : {SIGUSR1, SIGUSR2})
    std::signal(each, [](int sent) { neighbour_uses_hostlink = sent == SIGUSR1; });
  endpoint_pair own(128 * MiB);
  fmt::print("ready {}\n", getpid());
  std::fflush(stdout);
  for (;;) {
    for (const way which : {way::upload, way::download}) own.move(which, neighbour_uses_hostlink);
  }
}

void sharing() {
  {
    std::vector<std::jthread> busy(std::thread::hardware_concurrency());
    for (std::jthread& each : busy) {
      each = std::jthread([](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
        }
      });
    }
    each_way_under("with every CPU busy", 1);
  }
  each_way_under("from 8 threads with a stream each", 8);
  compare_under("Both directions at once", {way::upload, way::download});

  // NOLINTNEXTLINE(bugprone-command-processor): the command is this program.
  std::FILE* other = popen(fmt::format("exec /proc/{}/exe neighbour", getpid()).c_str(), "r");
  pid_t process = 0;
  for (std::array<char, 200> line{}; process == 0 && other != nullptr &&
                                     std::fgets(line.data(), line.size(), other) != nullptr;) {
    if (std::string_view(line.data()).starts_with("ready ")) process = std::stoi(&line[6]);
  }
  if (process == 0) throw std::runtime_error("The second process did not start.");
  each_way_under("beside a process that copies by the same means", 1, [&](bool ours) {
    kill(process, ours ? SIGUSR1 : SIGUSR2);
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
  });
  kill(process, SIGTERM);
  pclose(other);
}

}  // namespace bench
