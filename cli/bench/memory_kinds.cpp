#include "bench/memory_kinds.hpp"

#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <stdexcept>

#include "array/geometry.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "driver/driver.hpp"

namespace hostlink::cli {
namespace {

using detail::KiB;
using detail::MiB;

/// Far from any GPU's size, since oversubscribing one can hang it.
constexpr std::size_t managed_bytes = 128 * MiB;
constexpr std::size_t result_bytes = 64 * KiB;
constexpr std::size_t random_row_bytes = 128;

double seconds_taken(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median of the rounds after a first one.
double median_of(const std::function<double()>& round, std::size_t rounds = 5) {
  round();
  std::vector<double> seconds(rounds);
  std::ranges::generate(seconds, round);
  std::ranges::sort(seconds);
  return seconds[rounds / 2];
}

void require_right(bool right, std::string_view work) {
  if (!right) throw std::runtime_error(detail::text("{}: a byte arrived wrong.", work));
}

void fill(std::byte* dst, const std::byte* src, std::size_t bytes) {
  detail::in_parallel(bytes, [&](std::size_t offset, std::size_t part) {
    std::memcpy(dst + offset, src + offset, part);
  });
}

class memory_bench {
 public:
  memory_bench(workspace& space, const progress_line& progress)
      : space_(space),
        progress_(progress),
        in_(space.first_stream()),
        ends_(space.ends_of(flow::upload, method::hostlink)),
        bytes_(std::min(space.size(), managed_bytes)) {}

  void managed(std::string_view name, recipe pattern, bool prefetched, bool read_mostly = false) {
    add({"managed", name, bytes_}, [&](memory_row& row) {
      if (pattern != recipe::none || prefetched) require_hints();
      managed_buffer<std::byte> memory(bytes_, {space_.device(), pattern});
      if (read_mostly) advise(memory, advice::read_mostly, location::device(space_.device()));
      std::vector<double> writes;
      row.seconds = median_of([&] {
        writes.push_back(seconds_taken([&] { fill(memory.data(), ends_.src, bytes_); }));
        return time_upload(row, [&] {
          if (prefetched) prefetch_to_async(location::device(space_.device()), memory, in_);
          space_.copy_by_kernel(ends_.dst, memory.data(), bytes_, in_);
        });
      });
      std::sort(writes.begin() + 1, writes.end());
      row.host_seconds = writes[writes.size() / 2];
    });
  }

  void pinned(std::string_view name, bool write_combined, bool by_kernel) {
    add({"pinned", name, bytes_}, [&](memory_row& row) {
      pinned_buffer<std::byte> memory(bytes_, {write_combined, space_.device()});
      row.host_seconds =
          median_of([&] { return seconds_taken([&] { fill(memory.data(), ends_.src, bytes_); }); });
      const device_view view(memory, {space_.device()});
      row.seconds = median_of([&] {
        return time_upload(row, [&] {
          by_kernel ? space_.copy_by_kernel(ends_.dst, view.data(), bytes_, in_)
                    : space_.plain_copy(ends_.dst, memory.data(), bytes_, in_);
        });
      });
    });
  }

  void random_access(std::string_view name, bool huge) {
    const auto width = static_cast<std::int64_t>(std::min(random_row_bytes, space_.size()));
    const auto rows = static_cast<std::int64_t>(space_.size()) / width;
    const auto count = static_cast<std::int64_t>(bytes_) / width;
    add({"random_access", name, static_cast<std::size_t>(count * width)}, [&](memory_row& row) {
      std::optional<detail::host_pages> copied;
      if (huge)
        fill(copied.emplace(space_.size(), detail::no_node).data(), ends_.src, space_.size());
      const device_view table(copied ? copied->data() : ends_.src, space_.size(),
                              {space_.device()});
      std::vector<std::int64_t> index(count);
      std::ranges::generate(index, [rows, random = std::mt19937_64(rows)]() mutable {
        return static_cast<std::int64_t>(random() % rows);
      });
      device_buffer<std::int64_t> on_device(count, {space_.device()});
      copy(on_device, index, in_);
      const detail::strided_layout layout =
          detail::pair_up({static_cast<void*>(ends_.dst), dtype::uint8, {count, width}},
                          {static_cast<const void*>(table.data()), dtype::uint8, {rows, width}},
                          {{.count = count, .src = index}});
      row.seconds = time_gather(row, layout, index, on_device.data());
    });
  }

  /// A kernel makes a small result, and the host reads all of it.
  void result(std::string_view name, memory_kind written_to) {
    const std::size_t bytes = std::min(space_.size(), result_bytes);
    add({"result", name, bytes}, [&](memory_row& row) {
      pinned_buffer<std::byte> pinned(bytes, {.device = space_.device()});
      const device_view mapped(pinned, {space_.device()});
      managed_buffer<std::byte> managed;
      std::byte* written = written_to == memory_kind::pinned ? mapped.data() : ends_.dst;
      std::byte* read = pinned.data();
      if (written_to == memory_kind::managed) {
        managed = managed_buffer<std::byte>(bytes, {space_.device()});
        advise(managed, advice::preferred_location, location::device(space_.device()));
        advise(managed, advice::accessed_by, location::host());
        written = read = managed.data();
      }
      const std::byte* source = space_.ends_of(flow::download, method::hostlink).src;
      const auto round = [&] {
        std::transform(ends_.src, ends_.src + bytes, read, std::bit_not());
        return seconds_taken([&] {
          space_.copy_by_kernel(written, source, bytes, in_);
          if (written_to == memory_kind::device) space_.plain_copy(read, written, bytes, in_);
          space_.plain_sync(in_);
          require_right(std::memcmp(read, ends_.src, bytes) == 0, row.method);
        });
      };
      row.seconds = median_of(round, 51);
    });
  }

  std::vector<memory_row> take() { return std::move(rows_); }

 private:
  void add(memory_row row, const std::function<void(memory_row&)>& measure) {
    progress_.show(detail::text("Kinds of memory: {}, {}", row.group, row.method));
    try {
      measure(row);
    } catch (const error& failure) {
      if (failure.code() != errc::unsupported && failure.code() != errc::out_of_pinned_memory)
        throw;
      row.refusal = failure.what();
    }
    rows_.push_back(std::move(row));
  }

  void require_hints() const {
    if (traits_of(space_.device()).paradigm != unified_memory::limited) return;
    throw error(errc::unsupported, "This device's unified memory is limited, and takes no hints.");
  }

  double time_upload(const memory_row& row, const std::function<void()>& enqueue) {
    space_.spoil(flow::upload, method::hostlink, bytes_);
    const double seconds = seconds_taken([&] {
      enqueue();
      space_.plain_sync(in_);
    });
    require_right(!space_.find_wrong_byte(flow::upload, method::hostlink, bytes_), row.method);
    return seconds;
  }

  double time_gather(const memory_row& row, detail::strided_layout layout,
                     const std::vector<std::int64_t>& index, const std::int64_t* on_device) {
    if (layout.src.index != nullptr) layout.src.index = on_device;
    space_.spoil(flow::upload, method::hostlink, row.bytes);
    const double seconds = median_of([&] {
      return seconds_taken([&] {
        detail::driver::get().move_strided({space_.device(), in_.get()}, {layout, 0, layout.size()},
                                           {});
        space_.plain_sync(in_);
      });
    });
    std::byte* gathered = space_.ends_of(flow::download, method::cuda_pinned).dst;
    space_.plain_copy(gathered, ends_.dst, row.bytes, in_);
    space_.plain_sync(in_);
    const std::size_t width = row.bytes / index.size();
    for (std::size_t at = 0; at < index.size(); ++at) {
      require_right(
          std::memcmp(gathered + (at * width), ends_.src + (index[at] * width), width) == 0,
          row.method);
    }
    return seconds;
  }

  workspace& space_;
  const progress_line& progress_;
  const stream& in_;
  workspace::ends ends_;
  std::size_t bytes_;
  std::vector<memory_row> rows_;
};

}  // namespace

std::vector<memory_row> measure_memory_kinds(workspace& space, const progress_line& progress) {
  memory_bench bench(space, progress);
  bench.managed("faulting", recipe::none, false);
  bench.managed("prefetched", recipe::none, true);
  bench.managed("advised", recipe::host_writes_device_reads, false);
  bench.managed("read_mostly_prefetched", recipe::none, true, true);
  bench.pinned("copy", false, false);
  bench.pinned("zero_copy", false, true);
  bench.pinned("write_combined_copy", true, false);
  bench.pinned("write_combined_zero_copy", true, true);
  bench.random_access("small_pages", false);
  bench.random_access("huge_pages", true);
  bench.result("copy", memory_kind::device);
  bench.result("write_to_host", memory_kind::pinned);
  bench.result("read_in_place", memory_kind::managed);
  return bench.take();
}

std::vector<peer_row> measure_peers(workspace& space, const std::vector<int>& devices,
                                    const progress_line& progress) {
  const std::size_t bytes = std::min(space.size(), 256 * MiB);
  const std::byte* data = space.ends_of(flow::upload, method::cuda_pinned).src;
  std::byte* back = space.ends_of(flow::download, method::cuda_pinned).dst;
  std::vector<peer_row> rows;
  for (const int from : devices) {
    const stream in({.device = from});
    device_buffer<std::byte> source(bytes, {from});
    copy(source.data(), data, bytes, in);
    for (const int to : devices) {
      progress.show(detail::text("From device {} to device {}", from, to));
      device_buffer<std::byte> target(bytes, {to});
      space.spoil(flow::download, method::cuda_pinned, bytes);
      copy(target.data(), back, bytes, stream({.device = to}));
      const double seconds =
          median_of([&] { return seconds_taken([&] { hostlink::copy(target, source, in); }); });
      copy(back, target.data(), bytes, stream({.device = to}));
      require_right(!space.find_wrong_byte(flow::download, method::cuda_pinned, bytes),
                    "A copy between devices");
      rows.push_back({from, to, detail::driver::get().connect_peers(from, to), bytes, seconds});
    }
  }
  return rows;
}

}  // namespace hostlink::cli
