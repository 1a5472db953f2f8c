// Mixes every feature on many threads. HOSTLINK_SOAK_SECONDS and HOSTLINK_SOAK_SEED choose the run.
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <fstream>
#include <future>

#include "base/parse.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"
#include "io/file_system.hpp"
#include "soak/features.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using soak_clock = std::chrono::steady_clock;
constexpr int soaking_threads = 8;
constexpr int phases = 6;

long long setting(const char* name, long long usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? detail::parse_integer(value).value() : usual;
}

std::ptrdiff_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// What the process holds once it is idle and trimmed. Lanes and the workers for files are made on
/// demand up to a bound, and are left out.
struct holdings {
  static holdings now() {
    configure({.threads = 4});
    trim();
    EXPECT_TRUE(eventually([] { return threads_named("hostlink-device") == 0; }));
    malloc_trim(0);
    const pool_statistics pool = pool_stats();
    EXPECT_LE(pool.staging, device_count() * 256 * MiB);
    EXPECT_LE(threads_named("hostlink-file"), 16);
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    const auto heap = mallinfo2();
    return {(pages * getpagesize()) - pool.staging, heap.uordblks + heap.hblkhd,
            pool.in_use + pool.deferred + pool.cached + pool.registered,
            entries_in("/proc/self/task") - threads_named("hostlink-file"),
            entries_in("/proc/self/fd")};
  }

  std::size_t resident;
  std::size_t heap;
  std::size_t pinned;
  std::ptrdiff_t threads;
  std::ptrdiff_t descriptors;
};

struct soak_counts {
  std::array<std::atomic<std::size_t>, 32> finished{};
  std::atomic<std::size_t> refused{0};
};

void soak_until(soak_clock::time_point end, unsigned seed, soak_counts& counts) {
  std::mt19937 random(seed);
  const std::span features = all_features();
  for (std::size_t turn = 0;
       (turn < features.size() || soak_clock::now() < end) && !testing::Test::HasFailure();
       ++turn) {
    const std::size_t index = (turn < features.size() ? turn + seed : random()) % features.size();
    SCOPED_TRACE(
        detail::text("{}, turn {} of the thread with seed {}", features[index].name, turn, seed));
    try {
      features[index].use(random);
      ++counts.finished.at(index);
    } catch (const error& failure) {
      const auto* of_file = dynamic_cast<const file_error*>(&failure);
      const bool injected = failure.cuda_status() == detail::status::not_supported ||
                            (of_file != nullptr && of_file->os_error() == EIO);
      EXPECT_TRUE(emulated() && injected) << failure.what();
      ++counts.refused;
    }
  }
}

void run_phase(soak_clock::duration length, unsigned seed, soak_counts& counts) {
  if (emulated())
    emulator().emulate({.shared_queue = seed % 2 == 0,
                        .max_delay = 50us,
                        .refusal_rate = 0.002,
                        .repeat_rate = 0.5,
                        .seed = seed});
  std::atomic<unsigned> calls{0};
  file_system hooks;
  hooks.on_read = hooks.on_write = [&](file_system::request&) {
    return emulated() && ++calls % 211 == 0 ? EIO : 0;
  };
  const auto end = soak_clock::now() + length;
  std::vector<std::future<void>> threads(soaking_threads);
  for (int index = 0; index < soaking_threads; ++index) {
    threads[index] =
        std::async(std::launch::async, soak_until, end, (100 * seed) + index, std::ref(counts));
  }
  for (auto& each : threads) {
    if (each.wait_until(end + 120s) == std::future_status::timeout) {
      std::fputs("The soak hangs.\n", stderr);
      std::abort();
    }
    each.get();
  }
  if (emulated()) emulator().emulate({});
}

TEST(soak, loses_no_byte_never_hangs_and_does_not_grow) {
  const std::chrono::milliseconds length(1000 * setting("HOSTLINK_SOAK_SECONDS", 2));
  const auto seed = static_cast<unsigned>(setting("HOSTLINK_SOAK_SEED", 1));
  // A short one may share its process with other tests, whose buffers would count.
  const bool in_earnest = length > 10s;
  if (!in_earnest && rerun_alone("")) return;
  // Otherwise the allocator learns to keep tens of MiB for each thread.
  mallopt(M_MMAP_THRESHOLD, MiB);
  soak_counts counts;
  std::vector<holdings> after;
  for (int phase = 0; phase < (in_earnest ? phases : 2) && !HasFailure(); ++phase) {
    run_phase(length / phases, (phases * seed) + phase, counts);
    const holdings& now = after.emplace_back(holdings::now());
    std::printf(
        "Resident %s, heap %s, %td threads, %td descriptors, %zu pinned bytes; %zu faults "
        "injected\n",
        detail::size_text(now.resident).c_str(), detail::size_text(now.heap).c_str(), now.threads,
        now.descriptors, now.pinned, counts.refused.load());
    std::fflush(stdout);
    EXPECT_EQ(now.pinned, 0U);
    EXPECT_LE(now.descriptors, after.front().descriptors);
    EXPECT_LE(now.threads, after.front().threads);
    // The first phases are when pools and the driver's own caches fill.
    if (phase < 2) continue;
    EXPECT_LE(now.heap, after[1].heap + (8 * MiB));
    EXPECT_LE(now.resident, after[1].resident + (32 * MiB));
  }
  for (std::size_t index = 0; index < all_features().size(); ++index) {
    std::printf("%s: %zu times\n", std::string(all_features()[index].name).c_str(),
                counts.finished.at(index).load());
    EXPECT_GT(counts.finished.at(index), 0U);
  }
}

}  // namespace
}  // namespace hostlink::test
