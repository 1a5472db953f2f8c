// Whatever the order, the budget and the delays, each use of a group finds that group's values.
#include <algorithm>
#include <random>
#include <thread>

#include "streamer/layers.hpp"

namespace hostlink::test {
namespace {

class random_run {
 public:
  explicit random_run(unsigned seed) : random_(seed), uses_legacy_(seed % 2 == 1) {
    const kept_in usual = all_places.at(below(all_places.size()));
    std::size_t least = 0;
    std::size_t total = 0;
    for (std::size_t count = 2 + below(9); model_.size() < count;) {
      const std::size_t size = (2 + below(std::size_t{4} << below(10))) * streamed_alignment;
      model_.add(size, below(4) == 0 ? all_places.at(below(all_places.size())) : usual);
      least = std::max(least, size);
      total += size;
    }
    options_.device_budget = least + below(total - least + 1);
    options_.keep_resident = below(3) > 0;
    pass_.resize(1 + below(2 * model_.size()));
    for (std::size_t& group : pass_) group = below(model_.size());
    if (below(2) == 0) options_.order = pass_;
  }

  testing::AssertionResult run() {
    {
      const streamer source(model_.groups, options_);
      for (std::size_t turn = 0; turn < 60; ++turn) {
        take_turn(source, below(6) == 0 ? below(model_.size()) : pass_[turn % pass_.size()]);
      }
    }
    while (!held_.empty()) end_one();
    for (const stream& each : streams_) each.sync();
    gpu().sync_stream(gpu().bind(stream_ref()));
    return model_.all_saw_their_own();
  }

 private:
  struct turn_in_hand {
    group_lease lease;
    std::size_t group;
    stream_ref stream;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }

  void take_turn(const streamer& source, std::size_t group) {
    const stream_ref usual = uses_legacy_ ? stream_ref() : streams_[0];
    const stream_ref chosen = below(4) == 0 ? streams_.at(below(streams_.size())) : usual;
    try {
      held_.push_back({source.acquire(group, chosen), group, chosen});
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_device_memory || held_.empty()) throw;
    }
    while (!held_.empty() && below(4) > 0) end_one();
  }

  void end_one() {
    const auto turn = held_.begin() + static_cast<std::ptrdiff_t>(below(held_.size()));
    if (below(5) == 0) rig::get().spin(turn->stream, nullptr, below(2000) * 1us);
    model_.use(turn->lease, turn->group, turn->stream);
    turn->lease = {};
    held_.erase(turn);
  }

  std::mt19937 random_;
  bool uses_legacy_;
  std::array<stream, 3> streams_;
  layers model_;
  streamer_options options_;
  std::vector<std::size_t> pass_;
  std::vector<turn_in_hand> held_;
};

void check_random_runs(unsigned first_seed) {
  for (unsigned seed = first_seed; seed < first_seed + 40; ++seed) {
    ASSERT_TRUE(random_run(seed).run()) << "seed " << seed;
  }
}

TEST(random_orders, give_each_use_its_own_group) {
  IN_NEW_PROCESS("");
  if (emulated()) emulator().emulate({.max_delay = 300us});
  check_random_runs(0);
}

TEST(random_orders, do_so_with_one_hardware_queue) {
  IN_NEW_PROCESS("CUDA_DEVICE_MAX_CONNECTIONS=1");
  if (emulated()) emulator().emulate({.shared_queue = true, .max_delay = 100us});
  check_random_runs(100);
}

// A sending from files may fail with its copy still to run. The next group takes the same room from
// the streamer's other stream, and that copy must not land on it.
TEST(random_orders, do_so_after_a_sending_whose_end_cannot_be_marked) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("");
  constexpr std::size_t group_bytes = 2 * streamed_alignment;
  layers model(2, group_bytes, kept_in::file);
  const stream s;
  const auto acquires = [&](const streamer& source, std::size_t group, bool uses) {
    try {
      const group_lease lease = source.acquire(group, s);
      if (uses) std::this_thread::sleep_for(3ms);
      if (uses) model.use(lease, group, s);
      return true;
    } catch (const error&) {
      return false;
    }
  };
  for (unsigned round = 1; round <= 600; ++round) {
    const streamer source(model.groups, {.device_budget = group_bytes});
    ASSERT_TRUE(acquires(source, 0, false));
    emulator().emulate(
        {.max_delay = 3ms, .refusal_rate = 0.15, .repeat_rate = 0.5, .seed = round * 7919});
    const bool is_refused = !acquires(source, 1, false);
    emulator().emulate({});
    if (is_refused) acquires(source, 0, true);
    s.sync();
  }
  EXPECT_TRUE(model.all_saw_their_own());
}

}  // namespace
}  // namespace hostlink::test
