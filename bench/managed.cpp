// Managed memory: hostlink's hints and pipeline beside the same by hand.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "harness.hpp"
#include "pipeline_kernels.hpp"
#include "sections.hpp"

namespace bench {
namespace {

void prefetch_by_hand(const void* data, std::size_t size, bool to_device, cudaStream_t stream) {
#if CUDART_VERSION >= 13000
  const cudaMemLocation where{to_device ? cudaMemLocationTypeDevice : cudaMemLocationTypeHost, 0};
  hostlink::check(cudaMemPrefetchAsync(data, size, where, 0, stream));
#else
  hostlink::check(cudaMemPrefetchAsync(data, size, to_device ? 0 : cudaCpuDeviceId, stream));
#endif
}

/// 128 MiB that the host writes, and a kernel then doubles.
class host_written {
 public:
  static constexpr std::size_t size = 128 * MiB;
  static constexpr std::size_t floats = size / sizeof(float);

  /// Each way in turn, so that all meet the same host. Returns their median seconds.
  std::vector<double> compare(const std::vector<std::function<void()>>& ways, bool in_place) {
    std::vector<std::vector<double>> seconds(ways.size());
    for (int round = 0; round < 12; ++round) {
      for (std::size_t way = 0; way < ways.size(); ++way) {
        write();
        seconds[way].push_back(seconds_of([&] {
          ways[way]();
          stream.sync();
        }));
        verify(in_place);
      }
    }
    std::vector<double> medians(ways.size());
    std::ranges::transform(seconds, medians.begin(), [](auto& s) { return summarize(s).median; });
    return medians;
  }

  void launch(float* into) { launch_add(memory.data(), memory.data(), into, floats, 0, stream); }

  hostlink::stream stream;
  hostlink::managed_buffer<float> memory{floats};
  hostlink::device_buffer<float> result{floats};

 private:
  [[nodiscard]] float value_at(std::size_t index) const {
    return static_cast<float>((index + round_) % 1'000'003);
  }

  void write() {
    ++round_;
    in_parallel(
        floats,
        [&](std::size_t first, std::size_t count) {
          for (std::size_t at = first; at < first + count; ++at) memory[at] = value_at(at);
        },
        MiB);
  }

  void verify(bool in_place) {
    hostlink::copy(back_.data(), in_place ? memory.data() : result.data(), size, stream);
    for (std::size_t at = 0; at < floats; ++at) {
      if (back_[at] != 2 * value_at(at)) throw std::runtime_error("A managed result is wrong.");
    }
  }

  std::vector<float> back_ = std::vector<float>(floats);
  std::size_t round_ = 0;
};

}  // namespace

void managed_memory() {
  host_written data;
  const auto speed = [](double seconds) { return host_written::size / seconds / 1e9; };
  const std::vector first = data.compare(
      {[&] { data.launch(data.result.data()); },
       [&] {
         prefetch_by_hand(data.memory.data(), host_written::size, true, data.stream);
         data.launch(data.result.data());
       },
       [&] {
         hostlink::prefetch_to_async(hostlink::location::device(0), data.memory, data.stream);
         data.launch(data.result.data());
       }},
      false);
  report("First kernel over 128 MiB of host-written managed memory",
         fmt::format("{:.1f} GB/s, {:.2f} × by hand ({:.1f}); faulting {:.1f}", speed(first[2]),
                     first[1] / first[2], speed(first[1]), speed(first[0])),
         "0.95 × by hand", first[1] / first[2] >= 0.95);

  hostlink::pipeline line({.stream = data.stream});
  const std::vector round_trip =
      data.compare({[&] {
                      prefetch_by_hand(data.memory.data(), host_written::size, true, data.stream);
                      data.launch(data.memory.data());
                      prefetch_by_hand(data.memory.data(), host_written::size, false, data.stream);
                    },
                    [&] {
                      line.run(
                          [](const hostlink::chunk& rows, std::span<float> x) {
                            launch_add(x.data(), x.data(), x.data(), rows.size, 0, rows.stream);
                          },
                          hostlink::inout(data.memory));
                    }},
                   true);
  report("128 MiB of managed memory there and back, as a pipeline",
         fmt::format("{:.2f} ms; whole prefetches by hand {:.2f}", 1e3 * round_trip[1],
                     1e3 * round_trip[0]),
         "", true);
}

}  // namespace bench
