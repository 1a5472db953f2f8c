#include <fmt/core.h>

#include <ctime>
#include <thread>
#include <vector>

#include "harness.hpp"
#include "sections.hpp"

namespace bench {
namespace {

using hostlink::check;
using hostlink::memory_kind;
using namespace std::chrono_literals;

/// The cores that the whole process keeps busy during `action`.
double cores_during(const std::function<void()>& action) {
  const std::clock_t start = std::clock();
  const double wall = seconds_of(action);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / wall;
}

}  // namespace

void start_up() {
  const host_memory host(4 * MiB, memory_kind::pageable);
  void* device = nullptr;
  check(cudaMalloc(&device, host.size()));
  plain_cuda(nullptr)(device, host.data(), host.size());
  const double first = seconds_of([&] { hostlink::copy(device, host.data(), host.size()); });
  check(cudaFree(device));
  report("The first staged copy (4 MiB), once CUDA has started",
         fmt::format("{:.1f} ms", first * 1e3), "50 ms", first < 50e-3);
}

void footprint() {
  constexpr std::size_t each = 64 * MiB;
  std::vector<hostlink::stream> streams(24);
  const host_memory host(each, memory_kind::pageable);
  hostlink::device_buffer<std::byte> device(each * streams.size());
  for (std::size_t index = 0; index < streams.size(); ++index) {
    occupy(streams[index], 300ms);
    hostlink::copy_async(device.data() + (index * each), host.data(), each, streams[index]);
  }
  check(cudaDeviceSynchronize());
  const std::size_t staging = hostlink::pool_stats().staging;
  report("Staging memory after 24 busy streams", fmt::format("{} MiB", staging / MiB), "256 MiB",
         staging <= 256 * MiB);

  const double idle = cores_during([] { std::this_thread::sleep_for(1s); });
  report("CPU when idle", fmt::format("{:.2f}% of a core", 100 * idle), "1%", idle < 0.01);

  occupy(streams[0], 1000ms);
  const auto parked = hostlink::copy_async(device.data(), host.data(), each, streams[0]);
  const double alone = cores_during([] { std::this_thread::sleep_for(400ms); });
  const double waited = cores_during([&] { parked.wait(); });
  report("CPU while a transfer waits for its stream",
         fmt::format("{:.2f} cores; {:.2f} with a thread in `wait`", alone, waited), "1 core",
         alone <= 1 && waited <= 1);
}

void eight_cores() {
  restrict_to(8);
  large_copies_on(", on 8 CPUs");
}

void two_cores() {
  restrict_to(2);
  const hostlink::stream stream;
  link_timer pageable(GiB, memory_kind::pageable);
  for (const way which : {way::upload, way::download}) {
    const double plain = pageable.run(which, GiB, 3, plain_cuda(stream)).median;
    const double ours = pageable.run(which, GiB, 3, hostlink_blocking(stream)).median;
    report(fmt::format("{} 1 GiB, pageable, on 2 CPUs", name_of(which)),
           fmt::format("{:.2f} × as fast as CUDA", plain / ours), "1 ×", ours <= plain);
  }
}

}  // namespace bench
