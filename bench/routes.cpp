// Sweeps the size of scattered blocks in pinned memory, over each of hostlink's routes and what a
// program would otherwise do. The thresholds in src/base/tuning.hpp come from here.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <string>

#include "harness.hpp"
#include "scatter_kernels.hpp"
#include "transfer/survey.hpp"

namespace bench {
namespace {

using hostlink::array_ref;
using hostlink::check;
using hostlink::memory_kind;
using hostlink::detail::method;
using hostlink::detail::route;
using hostlink::detail::route_overrides;

constexpr std::size_t table_bytes = 512 * MiB;
constexpr std::size_t most_blocks = 65536;

struct tables {
  hostlink::stream stream;
  host_memory source{table_bytes, memory_kind::pinned};
  host_memory result{table_bytes, memory_kind::pinned};
  host_memory packed{table_bytes / 2, memory_kind::pinned};
  hostlink::device_buffer<std::byte> device{table_bytes};
  hostlink::device_buffer<std::byte> device_packed{table_bytes / 2};
  hostlink::device_buffer<std::int64_t> device_index{most_blocks};
};

/// Blocks of one size: at random rows of both tables, or every other row of the host's, packed on
/// the device, as a column slice is.
class trial {
 public:
  trial(tables& memory, way which, std::size_t bytes, bool scattered)
      : memory_(memory),
        upload_(which == way::upload),
        bytes_(bytes),
        scattered_(scattered),
        rows_(static_cast<std::int64_t>(table_bytes / bytes)),
        count_(std::min(table_bytes / 2 / bytes, most_blocks)) {
    if (!upload_)
      plain_cuda(memory_.stream)(memory_.device.data(), memory_.source.data(), table_bytes);
  }

  struct contender {
    int repeats;
    std::function<void()> copy;
    std::vector<double> seconds = {};
  };

  /// Gigabytes a second. The contenders take turns, so that all meet the same machine, and each
  /// call has other rows, so that no cache holds them.
  std::vector<double> rates(std::vector<contender> all) {
    for (int round = 0; round <= all.front().repeats; ++round) {
      for (contender& each : all) {
        if (round > each.repeats) continue;
        choose_rows();
        if (round == 0) spoil();
        each.seconds.push_back(seconds_of([&] {
          each.copy();
          memory_.stream.sync();
        }));
        if (round == 0) verify();
      }
    }
    std::vector<double> result;
    result.reserve(all.size());
    for (const contender& each : all) {
      result.push_back(static_cast<double>(count_ * bytes_) / summarize(each.seconds).median / 1e9);
    }
    return result;
  }

  void by_hostlink(const route_overrides& forced) const {
    hostlink::detail::policy_overrides() = forced;
    const auto width = static_cast<std::int64_t>(bytes_);
    const auto count = static_cast<std::int64_t>(count_);
    const array_ref host(host_at(0), {rows_, width});
    const array_ref device(memory_.device.data(), {rows_, width});
    if (scattered_) {
      const array_ref host_rows(host_rows_.data(), {count});
      const array_ref device_rows(device_rows_.data(), {count});
      upload_
          ? copy_rows(device, host,
                      {.dst_index = device_rows, .src_index = host_rows, .stream = memory_.stream})
          : copy_rows(host, device,
                      {.dst_index = host_rows, .src_index = device_rows, .stream = memory_.stream});
    } else {
      const array_ref sliced = host.slice(0, host_rows_.front(), host_rows_.back() + 1, 2);
      const array_ref whole = device.slice(0, device_rows_.front(), device_rows_.back() + 1);
      hostlink::copy(upload_ ? whole : sliced, upload_ ? sliced : whole, memory_.stream);
    }
    hostlink::detail::policy_overrides() = {};
  }

  void by_segments() const { hostlink::copy(segments_, memory_.stream); }

  void by_loop() const {
    for (const auto& [dst, src, bytes] : segments_) {
      check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, memory_.stream));
    }
  }

  void by_batch() const {
#if CUDART_VERSION >= 13000
    std::vector<void*> dsts;
    std::vector<const void*> srcs;
    for (const hostlink::segment& each : segments_) {
      dsts.push_back(each.dst);
      srcs.push_back(each.src);
    }
    const std::vector<std::size_t> sizes(count_, bytes_);
    cudaMemcpyAttributes attributes{.srcAccessOrder = cudaMemcpySrcAccessOrderStream,
                                    .srcLocHint = {},
                                    .dstLocHint = {},
                                    .flags = 0};
    std::size_t first = 0;
    check(cudaMemcpyBatchAsync(dsts.data(), srcs.data(), sizes.data(), count_, &attributes, &first,
                               1, memory_.stream));
#else
    throw std::runtime_error("This benchmark needs CUDA 13.");
#endif
  }

  void by_packing_first() const {
    const auto pack = [&](std::size_t offset, std::size_t part) {
      for (std::size_t at = offset / bytes_; at < (offset + part) / bytes_; ++at) {
        std::byte* packed = memory_.packed.data() + (at * bytes_);
        std::byte* row = host_at(host_rows_[at]);
        std::memcpy(upload_ ? packed : row, upload_ ? row : packed, bytes_);
      }
    };
    const auto copy = [&](void* dst, const void* src, std::size_t bytes) {
      check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, memory_.stream));
    };
    std::byte* on_device =
        scattered_ ? memory_.device_packed.data() : device_at(device_rows_.front());
    if (scattered_)
      copy(memory_.device_index.data(), device_rows_.data(), count_ * sizeof(std::int64_t));
    if (upload_) {
      in_parallel(count_ * bytes_, pack, std::max(bytes_, 512 * KiB));
      copy(on_device, memory_.packed.data(), count_ * bytes_);
    }
    if (scattered_)
      move_rows(upload_, memory_.device.data(), on_device, memory_.device_index.data(), count_,
                bytes_, memory_.stream);
    if (upload_) return;
    copy(memory_.packed.data(), on_device, count_ * bytes_);
    memory_.stream.sync();
    in_parallel(count_ * bytes_, pack, std::max(bytes_, 512 * KiB));
  }

 private:
  [[nodiscard]] std::byte* host_at(std::int64_t row) const {
    return (upload_ ? memory_.source : memory_.result).data() + (row * bytes_);
  }
  [[nodiscard]] std::byte* device_at(std::int64_t row) const {
    return memory_.device.data() + (row * bytes_);
  }

  void choose_rows() {
    const auto choose = [&](std::vector<std::int64_t>& rows, std::size_t step) {
      const std::size_t spread = scattered_ ? rows_ / count_ : step;
      const std::size_t first = random_() % (rows_ - (count_ * spread) + 1);
      rows.resize(count_);
      for (std::size_t at = 0; at < count_; ++at) {
        rows[at] = static_cast<std::int64_t>(first + (at * spread) +
                                             (scattered_ ? random_() % spread : 0));
      }
      if (scattered_) std::ranges::shuffle(rows, random_);
    };
    choose(host_rows_, 2);
    choose(device_rows_, 1);
    segments_.clear();
    for (std::size_t at = 0; at < count_; ++at) {
      std::byte* host = host_at(host_rows_[at]);
      std::byte* device = device_at(device_rows_[at]);
      segments_.push_back({upload_ ? device : host, upload_ ? host : device, bytes_});
    }
  }

  void spoil() const {
    if (upload_) {
      check(cudaMemsetAsync(memory_.device.data(), 0, table_bytes, memory_.stream));
    } else {
      in_parallel(table_bytes, [&](std::size_t offset, std::size_t part) {
        std::memset(memory_.result.data() + offset, 0, part);
      });
    }
    memory_.stream.sync();
  }

  void verify() const {
    if (upload_)
      plain_cuda(memory_.stream)(memory_.result.data(), memory_.device.data(), table_bytes);
    std::atomic<bool> wrong{false};
    in_parallel(count_ * bytes_, [&](std::size_t offset, std::size_t part) {
      for (std::size_t at = offset / bytes_; at < (offset + part) / bytes_; ++at) {
        const std::byte* result =
            memory_.result.data() + ((upload_ ? device_rows_ : host_rows_)[at] * bytes_);
        const std::byte* source =
            memory_.source.data() + ((upload_ ? host_rows_ : device_rows_)[at] * bytes_);
        if (std::memcmp(result, source, bytes_) != 0) wrong = true;
      }
    });
    if (wrong) throw std::runtime_error("A copy delivered wrong bytes.");
  }

  tables& memory_;
  bool upload_;
  std::size_t bytes_;
  bool scattered_;
  std::int64_t rows_;
  std::size_t count_;
  std::mt19937_64 random_{std::random_device()()};
  std::vector<std::int64_t> host_rows_;
  std::vector<std::int64_t> device_rows_;
  std::vector<hostlink::segment> segments_;
};

/// In GB/s: the chosen route, hostlink's three others and its segments, and then the other ways.
std::vector<double> rates_of(tables& memory, way which, std::size_t bytes, bool scattered) {
  constexpr int usual = 15;
  const int slow = bytes < 64 * KiB ? 1 : usual;
  trial one(memory, which, bytes, scattered);
  const auto forced = [&](route_overrides policy) {
    return [&one, policy] { one.by_hostlink(policy); };
  };
  return one.rates({
      {usual, forced({})},
      {usual, forced({.forced_method = method::kernel, .forced_route = route::direct})},
      {scattered ? slow : usual,
       forced({.forced_method = method::rows, .forced_route = route::direct})},
      {usual, forced({.forced_route = route::staged})},
      {5, [&] { one.by_segments(); }},
      {slow, [&] { one.by_loop(); }},
      {slow, [&] { one.by_batch(); }},
      {5, [&] { one.by_packing_first(); }},
  });
}

/// For large blocks the chosen route makes the same call as one of the other ways, so 3% behind
/// them counts as level.
bool is_well_chosen(std::span<const double> rates) {
  return rates[0] >= 0.9 * std::ranges::max(rates.first(4)) &&
         rates[0] >= 0.97 * std::ranges::max(rates.last(3));
}

void sweep(std::size_t factor) {
  tables memory;
  for (const bool scattered : {true, false}) {
    fmt::print(
        "\nUp / down, in GB/s: chosen, kernel, copy engine, packed by workers, as segments, loop, "
        "batch call, packing first\n");
    fmt::print("section {}\n", scattered ? "routes_of_rows" : "routes_of_columns");
    for (std::size_t bytes = 64; bytes <= 4 * MiB; bytes *= factor) {
      const std::vector<double> up = rates_of(memory, way::upload, bytes, scattered);
      const std::vector<double> down = rates_of(memory, way::download, bytes, scattered);
      std::vector<std::string> cells(up.size());
      std::ranges::transform(up, down, cells.begin(), [](double one, double other) {
        return fmt::format("{:.1f} / {:.1f}", one, other);
      });
      report(size_name(bytes), fmt::format("{}", fmt::join(cells, " | ")),
             "0.9 × hostlink's best; 0.97 × the others'",
             is_well_chosen(up) && is_well_chosen(down));
    }
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bool fine = argc > 1 && std::string_view(argv[1]) == "fine";
  bench::sweep(fine ? 2 : 4);
  fmt::print("end\n");
  return bench::any_missed() ? 1 : 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
