#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "harness.hpp"
#include "sections.hpp"

namespace bench {
namespace {

using hostlink::check;
using hostlink::memory_kind;
using namespace std::chrono_literals;

constexpr double micro = 1e6;
constexpr double milli = 1e3;

/// Sweeps the sizes, and reports the one that comes closest to `scale` times plain CUDA's time
/// plus `slack_us`.
void sweep(link_timer& timer, std::string_view what, cudaStream_t stream, const copier& ours,
           double scale, double slack_us) {
  for (const way which : {way::upload, way::download}) {
    double least_margin = std::numeric_limits<double>::max();
    std::string closest;
    for (std::size_t bytes = 1; bytes <= 4 * MiB; bytes *= bytes < 16 * KiB ? 4 : 2) {
      const int repeats = bytes < MiB ? 100 : 20;
      // In turns, so that both meet the same host.
      std::vector<double> plain_turns{0};
      std::vector<double> our_turns{0};
      for (int turn = 0; turn < 7; ++turn) {
        plain_turns.push_back(timer.run(which, bytes, repeats, plain_cuda(stream)).median);
        our_turns.push_back(timer.run(which, bytes, repeats, ours).median);
      }
      const double plain = summarize(plain_turns).median * micro;
      const double measured = summarize(our_turns).median * micro;
      const double margin = (scale * plain) + slack_us - measured;
      fmt::print(stderr, "{} {} {} B: {:.1f} against {:.1f} us\n", name_of(which), what, bytes,
                 measured, plain);
      if (margin >= least_margin) continue;
      least_margin = margin;
      closest = fmt::format("{:.1f} µs against {:.1f}, at {} B", measured, plain, bytes);
    }
    report(fmt::format("{} 1 B to 4 MiB, {}: the worst size", name_of(which), what), closest,
           fmt::format("{} × CUDA + {} µs", scale, slack_us), least_margin >= 0);
  }
}

/// Reports the upload that takes longest beside one of twice its size.
void doubled_uploads(link_timer& timer, cudaStream_t stream) {
  double worst = 0;
  std::size_t worst_bytes = 0;
  for (std::size_t bytes = 16 * KiB; bytes < 4 * MiB; bytes *= 2) {
    const auto seconds = [&](std::size_t size) {
      return timer.run(way::upload, size, 40, hostlink_blocking(stream)).median;
    };
    std::vector<double> turns{0};
    for (int turn = 0; turn < 3; ++turn) turns.push_back(seconds(bytes) / seconds(2 * bytes));
    if (const double ratio = summarize(turns).median; ratio > worst) {
      worst = ratio;
      worst_bytes = bytes;
    }
  }
  report("Upload 16 KiB to 2 MiB, pageable, against twice as much: the worst size",
         fmt::format("{:.2f} × the time, at {} KiB", worst, worst_bytes / KiB), "1 ×", worst <= 1);
}

}  // namespace

void large_copies_on(std::string_view cpus) {
  const hostlink::stream stream;
  link_timer pageable(GiB, memory_kind::pageable);
  link_timer pinned(GiB, memory_kind::pinned);
  for (const way which : {way::upload, way::download}) {
    // In turns, so that both meet the same host.
    std::vector<double> links{0};
    std::vector<double> times;
    for (int turn = 0; turn < 5; ++turn) {
      links.push_back(pinned.run(which, GiB, 1, plain_cuda(stream)).median);
      const timing some = pageable.run(which, GiB, 1, hostlink_blocking(stream));
      times.insert(times.end(), {some.first, some.median});
    }
    const double link = summarize(links).median;
    const timing ours = summarize(times);
    const timing plain = pageable.run(which, GiB, 1, plain_cuda(stream));
    const double target = cpus.empty() ? 0.95 : 0.9;
    report(
        fmt::format("{} 1 GiB, pageable{}", name_of(which), cpus),
        fmt::format("{:.1f} GB/s ({:.1f} to {:.1f}; first call {:.1f}), {:.3f} × link of {:.1f}; "
                    "CUDA {:.1f}",
                    gb_per_s(GiB, ours.median), gb_per_s(GiB, ours.slowest),
                    gb_per_s(GiB, ours.fastest), gb_per_s(GiB, ours.first), link / ours.median,
                    gb_per_s(GiB, link), gb_per_s(GiB, plain.median)),
        fmt::format("{} × link", target), link / ours.median >= target);
  }
}

void large_copies() { large_copies_on(""); }

void medium_copies() {
  const hostlink::stream stream;
  link_timer pageable(GiB, memory_kind::pageable);
  link_timer pinned(GiB, memory_kind::pinned);
  for (const way which : {way::upload, way::download}) {
    for (const std::size_t bytes : {4 * MiB, 16 * MiB, 64 * MiB}) {
      std::vector<double> turns{0};
      for (int turn = 0; turn < 5; ++turn) {
        const double link = pinned.run(which, bytes, 11, plain_cuda(stream)).median;
        turns.push_back(pageable.run(which, bytes, 11, hostlink_blocking(stream)).median / link);
      }
      const timing ratio = summarize(turns);
      const double idle = pageable.run(which, bytes, 5, hostlink_blocking(stream), 100ms).median;
      const double plain = pageable.run(which, bytes, 5, plain_cuda(stream), 100ms).median;
      report(fmt::format("{} {} MiB, pageable", name_of(which), bytes / MiB),
             fmt::format("{:.2f} × pinned time ({:.2f} to {:.2f}); after 100 ms idle {:.0f} µs "
                         "against CUDA's {:.0f}",
                         ratio.median, ratio.fastest, ratio.slowest, idle * micro, plain * micro),
             "1.7 ×; ahead", ratio.median <= 1.7 && idle < plain);
    }
  }
}

void small_copies() {
  const hostlink::stream stream;
  cudaStream_t blocking = nullptr;
  check(cudaStreamCreate(&blocking));
  link_timer pageable(512 * MiB, memory_kind::pageable);
  link_timer pinned(512 * MiB, memory_kind::pinned);
  sweep(pageable, "pageable, `copy`", stream, hostlink_blocking(stream), 1.1, 3);
  sweep(pageable, "pageable, `copy`, stream 0", nullptr, hostlink_blocking(nullptr), 1.1, 3);
  sweep(pageable, "pageable, `copy`, blocking stream", blocking, hostlink_blocking(blocking), 1.1,
        3);
  sweep(pinned, "pinned, `copy`", stream, hostlink_blocking(stream), 1.1, 3);
  sweep(pinned, "pinned, `copy_async`", stream, hostlink_async(stream), 1.1, 3);
  sweep(pageable, "pageable, `copy_async`", stream, hostlink_async(stream), 1, 30);
  doubled_uploads(pageable, stream);
  check(cudaStreamDestroy(blocking));
}

void enqueueing() {
  const hostlink::stream stream;
  hostlink::event kernel_end;
  link_timer pageable(GiB, memory_kind::pageable);
  for (const way which : {way::upload, way::download}) {
    std::vector<double> calls;
    bool always_running = true;
    pageable.run(which, GiB, 5, [&](void* dst, const void* src, std::size_t bytes) {
      occupy(stream, 200ms);
      kernel_end.record(stream);
      hostlink::transfer copy;
      calls.push_back(seconds_of([&] { copy = hostlink::copy_async(dst, src, bytes, stream); }));
      always_running = always_running && !kernel_end.done();
      copy.wait();
    });
    const timing call = summarize(calls);
    report(
        fmt::format("{} 1 GiB, pageable, `copy_async` behind a 200 ms kernel", name_of(which)),
        fmt::format("returns in {:.2f} ms (first call {:.2f}), the kernel {}", call.median * milli,
                    call.first * milli, always_running ? "still running" : "OVER"),
        "3 ms", always_running && call.median <= 3e-3);
  }
}

void pinning() {
  std::vector<double> plain;
  std::vector<double> ours;
  for (int repeat = 0; repeat < 6; ++repeat) {
    void* pointer = nullptr;
    plain.push_back(seconds_of([&] { check(cudaMallocHost(&pointer, GiB)); }));
    check(cudaFreeHost(pointer));
    hostlink::trim();
    hostlink::pinned_buffer<std::byte> buffer;
    ours.push_back(seconds_of([&] { buffer = hostlink::pinned_buffer<std::byte>(GiB); }));
  }
  const timing theirs = summarize(plain);
  const timing grow = summarize(ours);
  report("Allocate 1 GiB pinned",
         fmt::format("{:.0f} ms (first call {:.0f}), {:.1f} × faster than `cudaMallocHost`",
                     grow.median * milli, grow.first * milli, theirs.median / grow.median),
         "5 ×", theirs.median >= 5 * grow.median);

  std::vector<double> reuses(1001);
  std::ranges::generate(reuses, [] {
    return seconds_of([] { const hostlink::pinned_buffer<std::byte> again(GiB); });
  });
  const double reuse = summarize(reuses).median;
  report("Allocate it again and release it", fmt::format("{:.2f} µs", reuse * micro), "3 µs",
         reuse < 3e-6);

  hostlink::trim();
  const hostlink::pinned_buffer<std::byte> odd(GiB + 1);
  const auto stats = hostlink::pool_stats();
  const double waste =
      (static_cast<double>(stats.in_use + stats.cached) / static_cast<double>(odd.size())) - 1;
  report("Waste in a pinned 1 GiB + 1 B", fmt::format("{:.4f}%", 100 * waste), "3%", waste < 0.03);
}

}  // namespace bench
