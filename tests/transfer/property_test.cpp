// Random programs give the result of running them serially. RC_PARAMS chooses the seed and count.
#include <rapidcheck.h>

#include "base/text.hpp"
#include "support/support.hpp"
#include "transfer/program.hpp"

namespace hostlink::test {
namespace {

// Lanes of 256 KiB, so that most copies go round the ring.
constexpr const char* small_lanes = "HOSTLINK_PINNED_LIMIT=8M";

rc::Gen<program> programs() {
  return rc::gen::container<program>(rc::gen::resize(100, rc::gen::arbitrary<step_numbers>()));
}

std::size_t buffer_bytes() { return emulated() ? 700'000 : 6'000'000; }

void check_programs(program_runner& runner) {
  // RapidCheck reports on stderr, even when all is well.
  testing::internal::CaptureStderr();
  const bool held = rc::check([&] {
    const auto result = runner.matches_serial_run(*programs());
    if (!result) RC_FAIL(result.message());
  });
  const std::string report = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(held) << report;
}

void check_programs() {
  program_runner runner(buffer_bytes());
  check_programs(runner);
}

TEST(random_programs, match_a_serial_run) { check_programs(); }

TEST(random_programs, match_with_small_lanes_and_many_workers) {
  IN_NEW_PROCESS(detail::text("{} HOSTLINK_THREADS=10", small_lanes));
  check_programs();
}

TEST(random_programs, match_with_no_lanes) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=0");
  check_programs();
}

TEST(random_programs, match_with_one_hardware_queue) {
  IN_NEW_PROCESS(detail::text("{} CUDA_DEVICE_MAX_CONNECTIONS=1", small_lanes));
  if (emulated()) emulator().emulate({.shared_queue = true});
  check_programs();
}

TEST(random_programs, match_with_blocking_launches) {
  REQUIRE_GPU();
  IN_NEW_PROCESS("CUDA_LAUNCH_BLOCKING=1");
  check_programs();
}

TEST(random_programs, match_with_delays_and_refused_calls) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS(detail::text("{} HOSTLINK_THREADS=3", small_lanes));
  program_runner runner(buffer_bytes());
  for (const bool shared_queue : {false, true}) {
    emulator().emulate(
        {.shared_queue = shared_queue, .max_delay = 100us, .refusal_rate = 0.01, .seed = 1});
    check_programs(runner);
  }
  EXPECT_GT(runner.refusals(), 20);
}

TEST(random_programs, do_not_match_without_the_gate) {
  REQUIRE_EMULATED();
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "races on purpose";
#endif
  IN_NEW_PROCESS("");
  program_runner runner(buffer_bytes());
  emulator().emulate({.max_delay = 100us, .claim_idle = true});
  bool all_matched = true;
  for (std::uint64_t seed = 0; all_matched && seed < 100; ++seed) {
    all_matched = runner.matches_serial_run(programs()(rc::Random(seed), 100).value());
  }
  EXPECT_FALSE(all_matched);
}

}  // namespace
}  // namespace hostlink::test
