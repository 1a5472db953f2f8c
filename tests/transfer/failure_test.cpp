// Faults, forks and exits: nothing hangs, and every error names its cause.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <optional>

#include "support/support.hpp"
#include "transfer/submit.hpp"

namespace hostlink::test {
namespace {

testing::AssertionResult fails_stickily(const std::function<void()>& action) {
  return fails(errc::device_fault, {"earlier kernel", "compute-sanitizer"}, action);
}

TEST(dead_context, releases_every_waiter_with_a_sticky_error) {
  IN_NEW_PROCESS("");
  constexpr std::size_t size = 40 * MiB;
  std::vector<stream> streams(12);
  std::vector<bytes> hosts(streams.size(), bytes(size));
  const memory device(memory_kind::device, bytes(2 * size));
  const memory pinned(memory_kind::pinned, bytes(size));
  const stream faulting;
  hold busy(faulting);
  rig::get().fault(faulting);

  std::vector<std::future<testing::AssertionResult>> waiters;
  const auto expect_failure = [&](std::function<void()> action) {
    waiters.push_back(std::async(std::launch::async, fails_stickily, std::move(action)));
  };
  for (std::size_t index = 0; index < streams.size(); ++index) {
    streams[index].wait(faulting);
    std::uint8_t* host = hosts[index].data();
    const transfer parked = index % 2 == 0 ? copy_async(device.data(), host, size, streams[index])
                                           : copy_async(host, device.data(), size, streams[index]);
    expect_failure([parked] { parked.wait(); });
    expect_failure([parked] { eventually([&] { return parked.done(); }); });
  }
  expect_failure([&] { copy(device.data() + size, hosts[0].data(), size, faulting); });
  expect_failure([&] { copy(device.data() + size, pinned.data(), size, faulting); });
  std::this_thread::sleep_for(50ms);
  busy.release();
  for (auto& waiter : waiters) EXPECT_TRUE(waiter.get());
  EXPECT_TRUE(fails_stickily([&] { copy_async(device.data(), hosts[0].data(), size).wait(); }));
}

/// Work that fails at one place.
class failing_work final : public detail::host_work {
 public:
  explicit failing_work(std::size_t at) : at_(at) {}
  void run(std::size_t offset, std::byte* /*slot*/, std::size_t size) const override {
    if (offset <= at_ && at_ < offset + size) throw error(errc::invalid_argument, "planted");
  }

 private:
  std::size_t at_;
};

TEST(dead_context, is_noticed_even_if_nobody_waits) {
  IN_NEW_PROCESS("");
  const memory device(memory_kind::device, bytes(MiB));
  bytes host(MiB);
  const stream s;
  hold busy(s);
  rig::get().fault(s);
  copy_async(host, device, s);
  const auto switches = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  // The poller naps thousands of times a second for as long as a job is parked.
  const auto polling = [&] {
    const auto before = switches();
    std::this_thread::sleep_for(200ms);
    return switches() - before > 50;
  };
  EXPECT_TRUE(eventually(polling));
  busy.release();
  EXPECT_TRUE(eventually([&] { return !polling(); }));
}

TEST(failed_work, reaches_the_waiter_releases_the_stream_and_spares_the_lane) {
  constexpr std::size_t size = 70 * MiB;
  const bytes values = pattern(size, 1);
  const memory device(memory_kind::device, bytes(size));
  const stream s;
  bytes host(size);
  for (const auto way : {detail::direction::upload, detail::direction::download}) {
    for (const std::size_t at : {std::size_t{0}, size / 2, size - 1}) {
      const bool upload = way == detail::direction::upload;
      detail::transfer_plan plan = detail::plan_transfer(
          detail::make_batch(detail::make_segment(upload ? device.data() : host.data(),
                                                  upload ? host.data() : device.data(), size)),
          {});
      plan.legs.at(0).work.host = std::make_shared<failing_work>(at);
      const transfer failing = detail::submit(plan, gpu().bind(s));
      const transfer next = copy_async(device, values, s);
      EXPECT_TRUE(fails(errc::invalid_argument, {"planted"}, [&] { failing.wait(); }));
      next.wait();
      ASSERT_TRUE(same(device.read(), values));
    }
  }
}

TEST(failed_enqueue, on_a_stream_that_is_gone_spares_later_copies) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=2M");
  const bytes values = pattern(16 * MiB, 1);
  const memory device(memory_kind::device, bytes(values.size()));
  const detail::bound_stream doomed{0, gpu().create_stream(0, 0)};
  hold busy(doomed.handle);
  auto stuck_in_a_full_queue = std::async(std::launch::async, [&] {
    return fails(errc::cuda, {"stream"}, [&] { copy_async(device, values, doomed.handle); });
  });
  EXPECT_TRUE(eventually([] { return pool_stats().staging > 0; }));
  std::this_thread::sleep_for(100ms);
  gpu().destroy_stream(doomed);
  busy.release();
  EXPECT_TRUE(stuck_in_a_full_queue.get());

  const memory other(memory_kind::device, bytes(values.size()));
  copy(other, values);
  EXPECT_TRUE(same(other.read(), values));
}

TEST(fork, the_child_has_the_same_pinned_memory_as_its_parent) {
  IN_NEW_PROCESS("");
  for (const std::size_t size : {std::size_t{100}, 5 * MiB}) {
    const bytes values = pattern(size, 1);
    pinned_buffer<std::uint8_t> pinned(size);
    copy(pinned, values);
    const pid_t child = fork();
    if (child == 0) {
      const bool whole = std::ranges::equal(pinned, values);
      std::ranges::fill(pinned, 7);
      _exit(whole ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    device_buffer<std::uint8_t> device(size);
    copy(device, pinned);
    EXPECT_TRUE(same(read(device.data(), size), bytes(size, 7)));
  }
}

TEST(fork, the_child_gets_an_error_and_the_parent_goes_on) {
  IN_NEW_PROCESS("ASAN_OPTIONS=detect_leaks=0");  // The leak check cannot run in a forked child.
  const bytes values = pattern(3 * MiB, 1);
  std::optional<device_buffer<std::uint8_t>> device(values.size());
  std::optional<pinned_buffer<std::uint8_t>> pinned(values.size());
  std::optional<stream> s(std::in_place);
  hold busy(*s);
  const transfer parked = copy_async(*device, values, *s);

  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const auto refused = [](const std::function<void()>& action) {
      return fails(errc::process_state, {"forked", "spawn"}, action);
    };
    const bool all = refused([&] { copy(*device, values); }) && refused([&] { parked.wait(); }) &&
                     refused([] { const pinned_buffer<int> more(1); }) && refused(trim) &&
                     refused([] { configure({.threads = 2}); });
    device.reset();
    pinned.reset();
    s.reset();
    std::exit(all ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);

  busy.release();
  copy(*pinned, *device, *s);
  EXPECT_TRUE(same(*pinned, values));
}

/// Exits with one copy in flight, and buffers that are destroyed before and after hostlink's hook.
[[noreturn]] void exit_during_copies(std::chrono::microseconds stream_busy_for) {
  constexpr std::size_t size = 64 * MiB;
  static bytes host(size);
  static device_buffer<std::uint8_t> device(size);
  static const stream s;
  rig::get().spin(s, nullptr, stream_busy_for);
  for (int round = 0; round < 3; ++round) {
    copy_async(device, host, s);
    copy_async(host, device, s);
  }
  static pinned_buffer<std::uint8_t> pinned(size);
  static const transfer last = copy_async(pinned, device, s);
  std::exit(0);
}

TEST(exit, with_a_copy_in_flight_is_clean) {
  IN_NEW_PROCESS("");
  exit_during_copies(0us);
}

TEST(exit, with_a_parked_copy_is_clean) {
  IN_NEW_PROCESS("");
  exit_during_copies(1s);
}

}  // namespace
}  // namespace hostlink::test
