#include <algorithm>
#include <deque>
#include <random>

#include "plan/batch.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t table_size = 600'000;

/// Cuts `dst` into pieces, each filled from anywhere in `sources`, which all hold `values`. Returns
/// what it must then hold.
bytes add_pieces(std::vector<segment>& segments, const memory& dst,
                 const std::deque<memory>& sources, const bytes& values, int round,
                 std::mt19937& random) {
  const std::size_t longest = std::size_t{1} << (6 + (round % 14));
  const std::size_t grain = round % 3 == 0 ? 1 : 16;
  bytes expected(table_size);
  std::size_t from = 0;
  std::size_t which = 0;
  for (std::size_t at = 0, count = 0; at + longest + grain < table_size && count < 500; ++count) {
    const std::size_t length = random() % longest / grain * grain;
    if (random() % 2 == 0 || from + length > table_size) {  // Otherwise it continues the last.
      from = random() % (table_size - longest) / grain * grain;
      which = random() % sources.size();
      at += grain * (random() % 2);
    }
    segments.push_back({dst.data() + at, sources[which].data() + from, length});
    std::copy_n(values.data() + from, length, expected.data() + at);
    at += length;
    from += length;
  }
  return expected;
}

TEST(segments, that_differ_only_in_the_last_ones_memory_each_take_their_own_route) {
  const bytes values = pattern(3000, 1);
  const memory pinned(memory_kind::pinned, values);
  const memory device(memory_kind::device, bytes(values.size()));
  const std::vector<segment> alike{{device.data() + 1000, pinned.data() + 1000, 1000},
                                   {device.data(), pinned.data(), 1000}};
  EXPECT_EQ(detail::make_batch(alike).alike_bytes, 2000U);
  std::vector<segment> mixed = alike;
  mixed.push_back({device.data() + 2000, values.data() + 2000, 1000});
  EXPECT_EQ(detail::make_batch(mixed).alike_bytes, std::nullopt);
  hostlink::copy(mixed);
  EXPECT_TRUE(same(device.read(), values));
}

void check_random_segments(int rounds) {
  std::mt19937 random(1);
  const stream s;
  for (int round = 0; round < rounds; ++round) {
    const bytes values = pattern(table_size, round);
    std::deque<memory> sources;
    std::deque<memory> results;
    std::vector<bytes> expected;
    std::vector<segment> segments;
    for (const memory_kind kind : all_kinds) sources.emplace_back(kind, values);
    expected.reserve(all_kinds.size());
    for (const memory_kind kind : all_kinds) {
      const memory& dst = results.emplace_back(kind, bytes(table_size));
      expected.push_back(add_pieces(segments, dst, sources, values, round, random));
    }
    if (round % 2 == 0) std::ranges::shuffle(segments, random);
    rig::get().spin(s, nullptr, 200us);
    round % 4 < 2 ? hostlink::copy(segments, s) : copy_async(segments, s).wait();
    for (std::size_t index = 0; index < results.size(); ++index) {
      ASSERT_TRUE(same(results[index].read(), expected[index])) << "in round " << round;
    }
  }
}

TEST(segments, of_any_sizes_and_memories_equal_a_loop) { check_random_segments(28); }

TEST(segments, are_right_with_nothing_pinned) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=0");
  check_random_segments(8);
}

TEST(segments, may_be_empty_or_none_and_go_in_the_default_stream) {
  const memory device(memory_kind::device, bytes(3));
  const bytes values{7, 8};
  EXPECT_TRUE(copy_async(std::span<const segment>()).done());
  hostlink::copy(std::array{segment{}, segment{device.data() + 1, values.data(), 2},
                            segment{device.data(), nullptr, 0}});
  EXPECT_EQ(device.read(), bytes({0, 7, 8}));
}

TEST(segments, that_are_neighbours_merge_and_many_small_ones_share_a_launch) {
  REQUIRE_EMULATED();
  const bytes values = pattern(64 * KiB, 1);
  const memory host(memory_kind::pinned, values);
  const memory device(memory_kind::device, bytes(values.size()));
  const auto launches_for = [&](std::size_t length) {
    std::vector<segment> segments;
    for (std::size_t at = 0; at < values.size(); at += 64)
      segments.push_back({device.data() + at, host.data() + at, length});
    const std::size_t before = emulator().launches();
    hostlink::copy(segments);
    return emulator().launches() - before;
  };
  EXPECT_EQ(launches_for(63), 1);
  EXPECT_EQ(launches_for(64), 0);
  EXPECT_TRUE(same(device.read(), values));
}

TEST(segments, are_all_checked_before_any_is_written) {
  const memory device(memory_kind::device, bytes(100));
  const bytes values(100, 1);
  const auto refused = [&](std::initializer_list<std::string_view> phrases, segment last) {
    return fails(errc::invalid_argument, phrases, [&] {
      hostlink::copy(std::array{segment{device.data() + 50, values.data(), 10},
                                segment{device.data(), values.data(), 10}, last});
    });
  };
  EXPECT_TRUE(refused({"destination 0 and destination 2 overlap"},
                      {device.data() + 41, values.data(), 10}));
  EXPECT_TRUE(
      refused({"destination 1 and source 2 overlap"}, {device.data() + 20, device.data() + 9, 2}));
  EXPECT_TRUE(refused({"segment 2", "null"}, {nullptr, values.data(), 1}));
  EXPECT_TRUE(refused({"segment 2", "ends after 5"}, {device.data() + 95, values.data(), 6}));
  EXPECT_EQ(device.read(), bytes(100));
}

// Enough of them for the batch call, and each too large for a kernel's list.
TEST(segments, four_large_ones_in_registered_memory_arrive_and_so_does_a_view_of_it) {
  const bytes values = pattern(16 * MiB, 1);
  pinned_buffer<std::uint8_t> host(values.size());
  device_buffer<std::uint8_t> device(values.size());
  copy(host, values);
  EXPECT_EQ(kind_of(array_ref(host.data(), {16 << 20})), memory_kind::pinned);
  std::vector<segment> parts;
  for (std::size_t at = 0; at < values.size(); at += 4 * MiB) {
    parts.push_back({device.data() + at, host.data() + at, 2 * MiB});
  }
  copy(parts);
  for (std::size_t at = 0; at < values.size(); at += 4 * MiB) {
    EXPECT_TRUE(
        same(read(device.data() + at, 2 * MiB), bytes(&values[at], &values[at + (2 * MiB)])));
  }
  bytes viewed(values.size());
  copy(viewed.data(), gpu().mapped_address(0, host.data()), values.size());
  EXPECT_TRUE(same(viewed, values));
}

}  // namespace
}  // namespace hostlink::test
