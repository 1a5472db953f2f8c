// Speed against the number of workers, and against size.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <thread>

#include "harness.hpp"
#include "sections.hpp"

namespace bench {

void by_threads() {
  const hostlink::stream stream;
  link_timer pageable(GiB, hostlink::memory_kind::pageable);
  const int usual = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) - 1, 1, 16);
  for (const int workers : {1, 2, 3, 5, 7, 11, usual}) {
    hostlink::configure({.threads = workers});
    const auto speed = [&](way which) {
      return gb_per_s(GiB, pageable.run(which, GiB, 3, hostlink_blocking(stream)).median);
    };
    const double up = speed(way::upload);
    report(std::to_string(workers), fmt::format("{:.1f} | {:.1f}", up, speed(way::download)), "",
           true);
  }
}

void by_size() {
  const hostlink::stream stream;
  link_timer pageable(10 * GiB, hostlink::memory_kind::pageable);
  link_timer pinned(GiB, hostlink::memory_kind::pinned);
  std::array<double, 2> one_gibibyte{};
  for (const std::size_t bytes : {std::size_t{1}, KiB, 64 * KiB, 256 * KiB, MiB, 4 * MiB, 16 * MiB,
                                  64 * MiB, 256 * MiB, GiB, 10 * GiB}) {
    const int repeats = static_cast<int>(std::clamp<std::size_t>(GiB / bytes, 3, 101));
    std::string cells;
    double worst = 0;
    for (const way which : {way::upload, way::download}) {
      const auto cell = [&](double seconds) {
        cells += cells.empty() ? "" : " | ";
        cells += bytes < MiB ? fmt::format("{:.1f} µs", seconds * 1e6)
                             : fmt::format("{:.1f} GB/s", gb_per_s(bytes, seconds));
      };
      const double ours = pageable.run(which, bytes, repeats, hostlink_blocking(stream)).median;
      cell(ours);
      double& reference = one_gibibyte.at(static_cast<std::size_t>(which));
      if (bytes > GiB) {
        cells += " | |";
        worst = std::max(worst, ours / 10 / reference);
        continue;
      }
      reference = ours;
      cell(pageable.run(which, bytes, std::max(1, repeats / 4), plain_cuda(stream)).median);
      cell(pinned.run(which, bytes, repeats, plain_cuda(stream)).median);
    }
    report(size_name(bytes), cells, "", true);
    if (bytes <= GiB) continue;
    fmt::print("section footprint\n");
    report("10 GiB, time per byte, in the worse direction",
           fmt::format("{:.2f} × that of 1 GiB", worst), "1.1 ×", worst <= 1.1);
  }
}

}  // namespace bench
