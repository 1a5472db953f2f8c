#include "harness.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace bench {
namespace {

using hostlink::check;
using hostlink::memory_kind;

bool missed = false;

}  // namespace

void in_parallel(std::size_t total, const std::function<void(std::size_t, std::size_t)>& action,
                 std::size_t part) {
  std::atomic<std::size_t> next{0};
  const std::size_t count =
      std::min<std::size_t>(std::thread::hardware_concurrency(), (total / part) + 1);
  std::vector<std::jthread> threads(count);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t at = 0; (at = next.fetch_add(part)) < total;) {
        action(at, std::min(part, total - at));
      }
    });
  }
}

void restrict_to(int cpu_count) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > cpu_count; --cpu) CPU_CLR(cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) {
    throw std::runtime_error("The process could not be limited to fewer CPUs.");
  }
}

std::string_view name_of(way which) { return which == way::upload ? "Upload" : "Download"; }

std::string size_name(std::size_t bytes) {
  if (bytes >= GiB) return fmt::format("{} GiB", bytes / GiB);
  if (bytes >= MiB) return fmt::format("{} MiB", bytes / MiB);
  return bytes >= KiB ? fmt::format("{} KiB", bytes / KiB) : fmt::format("{} B", bytes);
}

copier plain_cuda(cudaStream_t stream) {
  return [=](void* dst, const void* src, std::size_t bytes) {
    check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
  };
}

copier hostlink_blocking(cudaStream_t stream) {
  return [=](void* dst, const void* src, std::size_t n) { hostlink::copy(dst, src, n, stream); };
}

copier hostlink_async(cudaStream_t stream) {
  return [=](void* dst, const void* src, std::size_t bytes) {
    hostlink::copy_async(dst, src, bytes, stream).wait();
  };
}

host_memory::host_memory(std::size_t bytes, memory_kind kind) : size_(bytes), kind_(kind) {
  void* pointer = nullptr;
  if (kind == memory_kind::pinned) {
    check(cudaMallocHost(&pointer, bytes));
  } else {
    pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pointer == MAP_FAILED) throw std::bad_alloc();
    madvise(pointer, bytes, MADV_NOHUGEPAGE);
  }
  data_ = static_cast<std::byte*>(pointer);
  in_parallel(bytes, [&](std::size_t offset, std::size_t part) {
    auto* words = reinterpret_cast<std::uint64_t*>(data_ + offset);
    std::uint64_t state = (offset + 1) * 0x9E3779B97F4A7C15;
    std::generate_n(words, part / sizeof state, [&] {
      state ^= state << 13;
      state ^= state >> 7;
      return state ^= state << 17;
    });
  });
}

host_memory::~host_memory() {
  if (kind_ == memory_kind::pinned) {
    cudaFreeHost(data_);
  } else {
    munmap(data_, size_);
  }
}

timing summarize(std::vector<double> seconds) {
  const double first = seconds.front();
  seconds.erase(seconds.begin());
  std::ranges::sort(seconds);
  return {first, seconds.at(seconds.size() / 2), seconds.front(), seconds.back()};
}

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

link_timer::link_timer(std::size_t bytes, memory_kind kind)
    : source_(bytes, kind), result_(bytes, kind), device_(bytes) {}

void link_timer::prepare(way which, std::size_t bytes) {
  if (which == way::upload) {
    check(cudaMemset(device_.data(), 0, bytes));
  } else {
    hostlink::copy(device_.data(), source_.data(), bytes);
  }
  in_parallel(bytes,
              [&](std::size_t at, std::size_t n) { std::memset(result_.data() + at, 0, n); });
  // Touching the rest of both buffers pushes the part about to be copied out of the caches.
  const std::size_t flushed = std::min(source_.size() - bytes, 256 * MiB);
  in_parallel(flushed, [&](std::size_t at, std::size_t n) {
    std::memcpy(result_.data() + bytes + at, source_.data() + bytes + at, n);
  });
  check(cudaDeviceSynchronize());
}

// An upload is read back by the opposite route, so a wrong byte in either shows.
void link_timer::verify(way which, std::size_t bytes, std::size_t stride, std::size_t count) {
  const std::size_t span = ((count - 1) * stride) + bytes;
  if (which == way::upload) hostlink::copy(result_.data(), device_.data(), span);
  std::atomic<bool> wrong{false};
  const auto compare = [&](std::size_t at, std::size_t n) {
    if (std::memcmp(result_.data() + at, source_.data() + at, n) != 0) wrong = true;
  };
  if (stride == bytes) {
    in_parallel(span, compare);
  } else {
    for (std::size_t index = 0; index < count; ++index) compare(index * stride, bytes);
  }
  if (wrong) throw std::runtime_error("A copy delivered wrong bytes.");
}

timing link_timer::run(way which, std::size_t bytes, int repeats, const copier& copy,
                       std::chrono::milliseconds idle_before) {
  const std::size_t stride = std::max(bytes, 4 * KiB);
  std::vector<double> seconds;
  while (std::ssize(seconds) <= repeats) {
    const std::size_t count = std::min(source_.size() / stride, repeats + 1 - seconds.size());
    prepare(which, count * stride);
    for (std::size_t at = 0; at < count * stride; at += stride) {
      std::this_thread::sleep_for(idle_before);
      std::byte* dst = (which == way::upload ? device_.data() : result_.data()) + at;
      const std::byte* src = (which == way::upload ? source_.data() : device_.data()) + at;
      seconds.push_back(seconds_of([&] { copy(dst, src, bytes); }));
    }
    verify(which, bytes, stride, count);
  }
  return summarize(seconds);
}

void check_and_spoil(std::byte* result, const std::byte* expected, std::size_t bytes) {
  std::atomic<bool> wrong{false};
  in_parallel(bytes, [&](std::size_t at, std::size_t n) {
    if (std::memcmp(result + at, expected + at, n) != 0) wrong = true;
    std::memset(result + at, 0, n);
  });
  if (wrong) throw std::runtime_error("A result has wrong bytes.");
}

void report(std::string_view work, std::string_view measured, std::string_view target, bool met) {
  const char* verdict = met ? "met" : "MISSED";
  fmt::print("| {} | {} | {} | {} |\n", work, measured, target, target.empty() ? "" : verdict);
  std::fflush(stdout);
  missed = missed || !met;
}

bool any_missed() { return missed; }

}  // namespace bench
