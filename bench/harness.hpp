// What the benchmarks share: test data, timing and the table.
#pragma once

#include <cuda_runtime_api.h>

#include <hostlink/hostlink.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;

enum class way { upload, download };
std::string_view name_of(way which);
std::string size_name(std::size_t bytes);

/// Calls `action(offset, bytes)` for parts of `total`, on every CPU.
void in_parallel(std::size_t total, const std::function<void(std::size_t, std::size_t)>& action,
                 std::size_t part = 4 * MiB);

/// Limits the process to that many CPUs. It must come before any use of hostlink.
void restrict_to(int cpu_count);

/// One way to copy, which returns once the bytes have arrived.
using copier = std::function<void(void* dst, const void* src, std::size_t bytes)>;
copier plain_cuda(cudaStream_t stream);
copier hostlink_blocking(cudaStream_t stream);
copier hostlink_async(cudaStream_t stream);

/// Host memory that holds random bytes: ordinary 4 KiB pages, or `cudaMallocHost`.
class host_memory {
 public:
  host_memory(std::size_t bytes, hostlink::memory_kind kind);
  host_memory(const host_memory&) = delete;
  host_memory& operator=(const host_memory&) = delete;
  ~host_memory();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
  hostlink::memory_kind kind_;
};

struct timing {
  double first = 0;   ///< Seconds for the warm-up call.
  double median = 0;  ///< Of the calls after it, as are the next two.
  double fastest = 0;
  double slowest = 0;
};
timing summarize(std::vector<double> seconds);

inline double gb_per_s(std::size_t bytes, double seconds) {
  return static_cast<double>(bytes) / seconds / 1e9;
}

double seconds_of(const std::function<void()>& action);

/// Times copies between host memory and the device, and checks what each delivered.
class link_timer {
 public:
  link_timer(std::size_t bytes, hostlink::memory_kind kind);

  /// Each copy takes the next part of the buffers, so that none finds its data in a cache. Throws
  /// if a byte is wrong.
  timing run(way which, std::size_t bytes, int repeats, const copier& copy,
             std::chrono::milliseconds idle_before = {});

 private:
  void prepare(way which, std::size_t bytes);
  void verify(way which, std::size_t bytes, std::size_t stride, std::size_t count);

  host_memory source_;
  host_memory result_;
  hostlink::device_buffer<std::byte> device_;
};

/// Throws unless `result` equals `expected`, and then clears it.
void check_and_spoil(std::byte* result, const std::byte* expected, std::size_t bytes);

/// Keeps `stream` busy for `duration` with a kernel of one thread.
void occupy(cudaStream_t stream, std::chrono::milliseconds duration);

/// Prints a row of a Markdown table, and remembers a miss.
void report(std::string_view work, std::string_view measured, std::string_view target, bool met);
bool any_missed();

}  // namespace bench
