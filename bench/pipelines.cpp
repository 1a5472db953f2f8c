// A vector add of 2^26 floats: the pipeline beside the forms that people write by hand.
#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "harness.hpp"
#include "pipeline_kernels.hpp"
#include "sections.hpp"

namespace bench {
namespace {

using hostlink::check;
using hostlink::memory_kind;
using timed_form = std::function<void()>;

constexpr std::size_t count = std::size_t{1} << 26;
constexpr std::size_t vector_bytes = count * sizeof(float);

/// The arrays of one kind of memory, and the ways to add them.
class vector_add {
 public:
  explicit vector_add(memory_kind kind)
      : a_(vector_bytes, kind), b_(vector_bytes, kind), c_(vector_bytes, kind) {
    // Random bits make finite floats once their exponents are cleared.
    for (const host_memory* each : {&a_, &b_}) {
      for (auto& word : std::span(reinterpret_cast<std::uint32_t*>(each->data()), count)) {
        word = (word & 0x007FFFFF) | (each == &a_ ? 0x3F800000 : 0x40800000);
      }
    }
    set_rounds(0);
  }

  /// Sets the kernel's length, and returns its time on data that is already on the device.
  double set_rounds(int rounds) {
    rounds_ = rounds;
    by_hand(1, 1)();
    hostlink::copy(expected_.data(), device_c_.data(), vector_bytes);
    std::vector<double> seconds(4);
    std::ranges::generate(seconds, [&] {
      return seconds_of([&] {
        launch_add(device_a_.data(), device_b_.data(), device_c_.data(), count, rounds, nullptr);
        check(cudaDeviceSynchronize());
      });
    });
    return summarize(seconds).median;
  }

  /// Chunks dealt out to streams, each uploaded, added and downloaded in its own.
  timed_form by_hand(std::size_t stream_count, std::size_t chunks) {
    return [=, this] {
      const std::size_t size = (count + chunks - 1) / chunks;
      for (std::size_t at = 0; at < count; at += size) {
        cudaStream_t stream = streams_.at(at / size % stream_count);
        const std::size_t n = std::min(size, count - at);
        const auto copy = [&](float* dst, const float* src) {
          check(cudaMemcpyAsync(dst + at, src + at, n * sizeof(float), cudaMemcpyDefault, stream));
        };
        copy(device_a_.data(), floats(a_).data());
        copy(device_b_.data(), floats(b_).data());
        launch_add(device_a_.data() + at, device_b_.data() + at, device_c_.data() + at, n, rounds_,
                   stream);
        copy(floats(c_).data(), device_c_.data());
      }
      check(cudaDeviceSynchronize());
    };
  }

  /// Plain CUDA's copies with no kernel, both directions at once.
  timed_form copies_alone() {
    return [this] {
      check(cudaMemcpyAsync(device_a_.data(), a_.data(), vector_bytes, cudaMemcpyDefault,
                            streams_[0]));
      check(cudaMemcpyAsync(c_.data(), device_c_.data(), vector_bytes, cudaMemcpyDefault,
                            streams_[1]));
      check(cudaMemcpyAsync(device_b_.data(), b_.data(), vector_bytes, cudaMemcpyDefault,
                            streams_[0]));
      check(cudaDeviceSynchronize());
    };
  }

  timed_form zero_copy_by_hand() {
    return [this] {
      launch_add(floats(a_).data(), floats(b_).data(), floats(c_).data(), count, rounds_, nullptr);
      check(cudaDeviceSynchronize());
    };
  }

  timed_form pipelined(hostlink::pipeline_options options = {}) {
    return [this, line = std::make_shared<hostlink::pipeline>(std::move(options))] {
      const auto body = [&](hostlink::chunk k, auto a, auto b, auto c) {
        launch_add(a.data(), b.data(), c.data(), k.size, rounds_, k.stream);
      };
      last_report = line->run(body, hostlink::in(floats(a_)), hostlink::in(floats(b_)),
                              hostlink::out(floats(c_)));
    };
  }

  /// The median milliseconds of each form. They take turns, and every result is checked.
  std::vector<double> compare(const std::vector<timed_form>& forms, int repeats) {
    std::vector<std::vector<double>> seconds(forms.size());
    for (int repeat = 0; repeat <= repeats; ++repeat) {
      for (std::size_t index = 0; index < forms.size(); ++index) {
        seconds[index].push_back(seconds_of(forms[index]));
        check_and_spoil(c_.data(), expected_.data(), vector_bytes);
      }
    }
    std::vector<double> medians(forms.size());
    std::ranges::transform(seconds, medians.begin(),
                           [](const auto& each) { return 1e3 * summarize(each).median; });
    return medians;
  }

  hostlink::pipeline_report last_report;

 private:
  static std::span<float> floats(const host_memory& memory) {
    return {reinterpret_cast<float*>(memory.data()), count};
  }

  host_memory a_;
  host_memory b_;
  host_memory c_;
  host_memory expected_{vector_bytes, memory_kind::pageable};
  hostlink::device_buffer<float> device_a_{count};
  hostlink::device_buffer<float> device_b_{count};
  hostlink::device_buffer<float> device_c_{count};
  std::array<hostlink::stream, 4> streams_;
  int rounds_ = 0;
};

/// Times the serial form, 2, 3 and 4 streams at their best of `chunk_counts`, and `others`.
std::vector<double> beside_streams(vector_add& work, const std::vector<std::size_t>& chunk_counts,
                                   const std::vector<timed_form>& others, int repeats) {
  std::vector<timed_form> forms{work.by_hand(1, 1)};
  for (const std::size_t streams : {2, 3, 4}) {
    for (const std::size_t chunks : chunk_counts) forms.push_back(work.by_hand(streams, chunks));
  }
  forms.insert(forms.end(), others.begin(), others.end());
  const std::vector<double> all = work.compare(forms, repeats);
  std::vector<double> best{all.front()};
  auto next = all.begin() + 1;
  for (int streams = 2; streams <= 4; ++streams, next += std::ssize(chunk_counts)) {
    best.push_back(*std::min_element(next, next + std::ssize(chunk_counts)));
  }
  best.insert(best.end(), next, all.end());
  return best;
}

std::string by_hand_text(const std::vector<double>& ms) {
  return fmt::format("serial {:.1f}; 2, 3 and 4 streams {:.1f}, {:.1f} and {:.1f}", ms[0], ms[1],
                     ms[2], ms[3]);
}

void tuned_against_sweep(vector_add& work, std::string_view name, int rounds) {
  const double kernel_ms = 1e3 * work.set_rounds(rounds);
  std::vector<timed_form> forms{work.copies_alone()};
  for (std::size_t chunks = 4; chunks <= 256; chunks *= 2) {
    forms.push_back(work.pipelined({.chunk_rows = count / chunks}));
  }
  forms.push_back(work.pipelined());
  const std::vector<double> ms = work.compare(forms, 11);
  const double copy_ms = ms.front();
  const auto best = std::min_element(ms.begin() + 1, ms.end() - 1);
  report(fmt::format("Tuned chunks, {} kernel of {:.2f} ms", name, kernel_ms),
         fmt::format("{:.2f} ms, {:.2f} × the best fixed size ({} chunks)", ms.back(),
                     ms.back() / *best, 2 << (best - ms.begin())),
         "1.05 ×", ms.back() <= 1.05 * *best);
  if (name != "balanced") return;
  const double longer = std::max(kernel_ms, copy_ms);
  report("Tuned chunks, balanced kernel, against the longer of copy and kernel",
         fmt::format("{:.2f} × (the copies alone take {:.2f} ms)", ms.back() / longer, copy_ms),
         "1.15 ×", ms.back() <= 1.15 * longer);
  if (!trace_path.empty()) std::ofstream(trace_path) << work.last_report.trace_json();
}

}  // namespace

void pipelines() {
  vector_add pinned(memory_kind::pinned);
  const std::vector<double> ms = beside_streams(
      pinned, {4, 12, 24, 48},
      {pinned.pipelined(), pinned.zero_copy_by_hand(), pinned.pipelined({.zero_copy = true})}, 11);
  const double best = *std::min_element(ms.begin(), ms.begin() + 4);
  report("Vector add, pinned",
         fmt::format("{:.2f} ms, {:.2f} × the best by hand ({})", ms[4], ms[4] / best,
                     by_hand_text(ms)),
         "1.03 ×", ms[4] <= 1.03 * best);
  report("Vector add, zero-copy", fmt::format("{:.2f} ms, {:.2f} × by hand", ms[6], ms[6] / ms[5]),
         "1.03 ×", ms[6] <= 1.03 * ms[5]);

  const double copy_ms = pinned.compare({pinned.copies_alone()}, 11).front();
  constexpr int probe = 4000;
  const int balanced = static_cast<int>(probe * copy_ms / (1e3 * pinned.set_rounds(probe)));
  tuned_against_sweep(pinned, "light", 0);
  tuned_against_sweep(pinned, "balanced", balanced);
  tuned_against_sweep(pinned, "heavy", 4 * balanced);

  vector_add pageable(memory_kind::pageable);
  const std::vector<double> slow = beside_streams(pageable, {12}, {pageable.pipelined()}, 5);
  const double best_slow = *std::min_element(slow.begin(), slow.begin() + 4);
  report("Vector add, pageable",
         fmt::format("{:.1f} ms, {:.1f} × faster than the best by hand ({})", slow[4],
                     best_slow / slow[4], by_hand_text(slow)),
         "4.5 ×", best_slow >= 4.5 * slow[4]);
  fmt::print(stderr, "{}{}", pinned.last_report.summary(), pageable.last_report.summary());
}

}  // namespace bench
