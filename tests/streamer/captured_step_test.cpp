// A graph's launches and the streamer's own leases each find their groups' values.
#include <algorithm>
#include <functional>
#include <random>

#include "memory/workspace.hpp"
#include "streamer/layers.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t step_layer_bytes = 128 * KiB;

/// Runs the uses eagerly, so that the pinned pool has the memory that `layers::use` asks for.
void stock_pool(layers& model, const streamer& source, std::span<const std::size_t> order,
                stream_ref stream) {
  for (const std::size_t group : order) model.use(source.acquire(group, stream), group, stream);
  stream.sync();
  ASSERT_TRUE(model.all_saw_their_own());
}

struct graph_of_uses {
  graph_of_uses(layers& model, const streamer& source, std::span<const std::size_t> order,
                stream_ref in)
      : step(source), stream(in) {
    stock_pool(model, source, order, stream);
    rig::get().begin_capture(stream);
    for (const std::size_t group : order) model.use(step.acquire(group, stream), group, stream);
    run = rig::get().end_capture(stream);
  }

  void launch() const {
    const group_lease held = step.lease_for_launch(stream);
    run();
  }

  captured_step step;
  stream_ref stream;
  std::function<void()> run;
};

void mix_launches_and_leases(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t bound) { return random() % bound; };
  layers in_graph;
  layers eager;
  std::size_t least = 0;
  std::size_t total = 0;
  for (std::size_t count = 2 + below(7); in_graph.size() < count;) {
    const std::size_t size = (2 + below(std::size_t{4} << below(10))) * streamed_alignment;
    for (layers* each : {&in_graph, &eager}) each->add(size, kept_in::pinned_stash);
    least = std::max(least, size);
    total += size;
  }
  const streamer source(in_graph.groups, {.device_budget = least + below(total - least + 1),
                                          .keep_resident = below(2) == 0});
  std::vector<std::size_t> order(1 + below(3 * in_graph.size()));
  for (std::size_t& group : order) group = below(in_graph.size());
  const std::array<stream, 2> streams;
  const graph_of_uses graph(in_graph, source, order, streams[0]);
  for (std::size_t round = 0; round < 4; ++round) {
    const auto use_eagerly = [&] {
      const stream& chosen = streams.at(below(streams.size()));
      const std::size_t group = below(eager.size());
      const group_lease lease = source.acquire(group, chosen);
      if (below(2) == 0) rig::get().spin(chosen, nullptr, below(2000) * 1us);
      eager.use(lease, group, chosen);
    };
    use_eagerly();
    if (below(2) == 0) rig::get().spin(streams[0], nullptr, below(2000) * 1us);
    graph.launch();
    for (std::size_t left = below(4); left > 0; --left) use_eagerly();
    for (const stream& each : streams) each.sync();
    ASSERT_TRUE(in_graph.all_saw_their_own(true)) << "in the graph, with seed " << seed;
    ASSERT_TRUE(eager.all_saw_their_own()) << "beside the graph, with seed " << seed;
  }
}

TEST(captured_step, alternates_with_leases_at_any_budget_and_in_any_order) {
  IN_NEW_PROCESS("");
  if (emulated()) emulator().emulate({.max_delay = 200us});
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) mix_launches_and_leases(seed);
}

TEST(captured_step, is_not_launched_over_a_lease_or_with_old_values) {
  const stream s;
  layers model(3, step_layer_bytes, kept_in::pinned_stash);
  const streamer source(model.groups,
                        {.device_budget = 2 * step_layer_bytes, .keep_resident = false});
  const graph_of_uses graph(model, source, std::array<std::size_t, 2>{0, 1}, s);
  {
    const group_lease held = source.acquire(2, s);
    EXPECT_TRUE(fails(errc::out_of_device_memory, {"lease"}, [&] { graph.launch(); }));
  }
  const std::size_t moved = source.report().moved_bytes;
  const on_device other = trained((step_layer_bytes - streamed_alignment) / 2, 9);
  const auto overwrite = [&](std::size_t group) {
    model.groups[group][0].stored.value().overwrite(other.array);  // NOLINT(*-optional-access)
  };
  overwrite(2);
  graph.launch();
  EXPECT_EQ(source.report().moved_bytes, moved + (2 * step_layer_bytes));
  overwrite(1);
  EXPECT_FALSE(graph.step.is_current());
  EXPECT_TRUE(fails(errc::invalid_argument, {"overwritten", "again"}, [&] { graph.launch(); }));
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(captured_step, keeps_what_a_launch_reads_until_that_has_ended) {
  const stream s;
  layers model(3, step_layer_bytes, kept_in::pinned_stash);
  {
    const streamer source(std::exchange(model.groups, {}), {.device_budget = step_layer_bytes});
    const graph_of_uses graph(model, source, std::array<std::size_t, 3>{0, 1, 2}, s);
    detail::drop_workspaces();
    rig::get().spin(s, nullptr, 50ms);
    graph.launch();
  }
  s.sync();
  EXPECT_TRUE(model.all_saw_their_own());
}

TEST(captured_step, never_shares_its_windows_with_another_step_in_one_graph) {
  const stream s;
  const layers model(2, step_layer_bytes, kept_in::pinned_stash);
  const streamer source(model.groups, {.device_budget = step_layer_bytes});
  // While this is held the streamer sends nothing, so both steps find the same idle workspace.
  group_lease only = source.acquire(0, s);
  gpu().wait_for_device(0);
  const captured_step one(source);
  gpu().wait_for_device(0);
  const captured_step other(source);
  only = {};
  rig::get().begin_capture(s);
  static_cast<void>(one.acquire(0, s));
  EXPECT_TRUE(fails(errc::capturing, {"another streamer"},
                    [&] { static_cast<void>(other.acquire(1, s)); }));
  rig::get().end_capture(s);
  const group_lease held = one.lease_for_launch(s);
  EXPECT_TRUE(fails(errc::invalid_argument, {"another graph's launch"},
                    [&] { static_cast<void>(other.lease_for_launch(s)); }));
}

TEST(captured_step, refuses_what_a_graph_cannot_copy_and_leaves_the_capture_whole) {
  const stream s;
  for (const kept_in where : {kept_in::pageable_stash, kept_in::memory, kept_in::file}) {
    const layers model(2, step_layer_bytes, where);
    const captured_step step(streamer(model.groups, {.device_budget = step_layer_bytes}));
    const auto acquire = [&] { static_cast<void>(step.acquire(1, s)); };
    EXPECT_TRUE(fails(errc::invalid_argument, {"is not"}, acquire));
    rig::get().begin_capture(s);
    EXPECT_TRUE(fails(errc::capturing, {"pinned", "group 1"}, acquire));
    rig::get().end_capture(s);
    rig::get().begin_capture(s);
    EXPECT_TRUE(fails(errc::invalid_argument, {"another for each graph"}, acquire));
    rig::get().end_capture(s);
  }
}

}  // namespace
}  // namespace hostlink::test
