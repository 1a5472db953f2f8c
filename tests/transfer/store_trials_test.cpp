#include "transfer/store_trials.hpp"

#include <functional>

#include "array/copy_loops.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::store_trials;
using upload_time = std::function<std::chrono::microseconds(bool demoted)>;

bool demotes(detail::size_set sizes, std::size_t size) { return (sizes & size) != 0; }

/// Returns how many of the uploads were demoted. `size` is a power of two.
int try_uploads(store_trials& trials, std::size_t size, int count, const upload_time& time) {
  int demoted = 0;
  for (; count > 0; --count) {
    const detail::size_set tried = trials.for_trial(size + 5);
    demoted += demotes(tried, size) ? 1 : 0;
    trials.record(size + 5, tried, time(demotes(tried, size)));
  }
  return demoted;
}

const upload_time demoting_pays = [](bool demoted) { return demoted ? 100us : 120us; };
const upload_time demoting_costs = [](bool demoted) { return demoted ? 120us : 100us; };

TEST(store_trials, choose_the_faster_store_for_each_size_by_itself) {
  store_trials trials;
  EXPECT_EQ(trials.demoted_sizes(), (16 + 32 + 64 + 128) * MiB);
  EXPECT_EQ(try_uploads(trials, 4 * MiB, 64, demoting_pays), 60);
  EXPECT_EQ(try_uploads(trials, 32 * MiB, 64, demoting_costs), 4);
  EXPECT_EQ(try_uploads(trials, 64 * MiB, 64, demoting_pays), 60);
  EXPECT_EQ(trials.demoted_sizes(), (4 + 16 + 64 + 128) * MiB);
}

TEST(store_trials, pass_over_slow_uploads_and_follow_a_machine_that_changes) {
  store_trials trials;
  try_uploads(trials, 4 * MiB, 8, demoting_pays);
  try_uploads(trials, 4 * MiB, 3, [](bool) { return 1s; });
  EXPECT_TRUE(demotes(trials.demoted_sizes(), 4 * MiB));
  try_uploads(trials, 4 * MiB, 32, demoting_costs);
  EXPECT_FALSE(demotes(trials.demoted_sizes(), 4 * MiB));
}

TEST(store_trials, are_made_by_blocking_uploads_which_deliver_the_same_bytes) {
  if (!detail::can_demote()) GTEST_SKIP() << "needs a CPU that has cldemote";
  IN_NEW_PROCESS("HOSTLINK_THREADS=12");
  const memory device(memory_kind::device, bytes((2 * MiB) + 77));
  for (std::size_t seed = 0; seed + 1 < detail::tuning::trial_period; ++seed) {
    const bytes source = pattern((2 * MiB) + 77, seed);
    copy(device.data(), source.data(), source.size());
    ASSERT_TRUE(same(device.read(), source));
  }
  EXPECT_NE(store_trials::get().for_trial(2 * MiB), store_trials::get().demoted_sizes());
}

}  // namespace
}  // namespace hostlink::test
