#include "staging/protocol.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace hostlink::test {
namespace {

using detail::direction;

/// Steps the stream through a job, and at each of its waits looks at the most and the least that
/// the workers may have done by then.
void check_protocol(const detail::protocol& terms) {
  const std::size_t steps = terms.plan.steps();
  const std::size_t slots = terms.plan.slots;
  const bool download = terms.way == direction::download;
  ASSERT_EQ(terms.open_steps(0) == 0, terms.gated) << "only the gate holds the workers back";
  std::size_t device = 0;
  std::size_t awaited = 0;
  for (std::size_t step = 0; step <= steps; ++step) {
    const auto [write, wait] = terms.before(step);
    ASSERT_TRUE(!write || *write == device + 1) << "the counter rises by one, at step " << step;
    device = write.value_or(device);
    const std::size_t open = terms.open_steps(device);
    // The stream has copied `step` slots.
    ASSERT_LE(open, download ? step : step + slots) << "a worker is in the stream's slot";
    awaited = std::max(awaited, wait.value_or(0));
    ASSERT_LE(awaited, open) << "the stream waits for a step that is not open";
    if (step == steps) break;
    ASSERT_GE(awaited + (download ? slots : 0), step + 1) << "the stream is in a worker's slot";
  }
  EXPECT_EQ(awaited, steps) << "the stream ends before the workers";
  EXPECT_EQ(device, terms.device_total());
}

TEST(protocol, keeps_the_two_sides_apart_and_never_stalls) {
  for (std::size_t slots = 1; slots <= detail::tuning::max_slots; ++slots) {
    for (std::size_t steps = 1; steps <= (3 * slots) + 1; ++steps) {
      SCOPED_TRACE(testing::Message() << steps << " steps in " << slots << " slots");
      const detail::slot_plan plan{steps, 1, slots, 1};
      ASSERT_NO_FATAL_FAILURE(check_protocol({direction::upload, plan, false}));
      ASSERT_NO_FATAL_FAILURE(check_protocol({direction::upload, plan, true}));
      ASSERT_NO_FATAL_FAILURE(check_protocol({direction::download, plan, true}));
    }
  }
}

}  // namespace
}  // namespace hostlink::test
