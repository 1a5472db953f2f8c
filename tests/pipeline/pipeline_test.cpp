#include <nlohmann/json.hpp>

#include <algorithm>
#include <future>
#include <numeric>
#include <random>

#include "base/parallel.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using source = std::span<const std::uint8_t>;
using target = std::span<std::uint8_t>;

/// A copy in the chunk's stream, by the plain driver.
void copy_in_body(const chunk& rows, void* dst, const void* src, std::size_t size) {
  gpu().move_strided(gpu().bind(rows.stream), detail::contiguous_part(dst, src, size), {});
}

void triple_plus_one(const chunk& rows, source from, target to) {
  copy_in_body(rows, to.data(), from.data(), to.size());
  rig::get().scale_add(rows.stream, to.data(), to.size(), 3, 1);
}

TEST(pipeline, random_runs_equal_the_unchunked_result) {
  std::mt19937 random(1);
  for (int round = 0; round < 120; ++round) {
    const std::size_t rows = 1 + (random() % (round % 10 == 0 ? 300'000 : 300));
    const std::size_t width = 1 + (random() % 9);
    const std::size_t other_width = 1 + (random() % 40);
    const std::size_t halo = random() % 4;
    const auto any_kind = [&] { return all_kinds.at(random() % 4); };
    const bytes values = pattern(rows * width, round);
    const bytes state = pattern(rows * other_width, round + 1);
    const memory input(any_kind(), values);
    const memory earlier(any_kind(), bytes(values.size()));
    const memory later(any_kind(), bytes(values.size()));
    const memory changed(any_kind(), state);

    pipeline_options options{.halo = halo};
    if (random() % 2 == 0) options.device_budget = 2000 + (rows * (random() % 30));
    if (random() % 3 == 0) options.chunk_rows = 1 + (rows / 100) + (random() % 5);
    if (options.chunk_rows) options.device_budget += rows;
    std::size_t next_row = 0;
    // A stencil: each row takes the row `halo` before it, and the one `halo` after, or else 0.
    const auto body = [&](const chunk& k, source from, target before, target after, target own) {
      ASSERT_EQ(k.offset, std::exchange(next_row, k.offset + k.size));
      ASSERT_EQ(from.size(), (k.halo_before + k.size + k.halo_after) * width);
      const std::size_t missing = std::min(halo - k.halo_before, k.size) * width;
      const std::size_t cut = std::min(halo - k.halo_after, k.size) * width;
      for (const target each : {before, after}) {
        rig::get().scale_add(k.stream, each.data(), each.size(), 0, 0);
      }
      if (missing < before.size())
        copy_in_body(k, &before[missing], from.data(), before.size() - missing);
      if (cut < after.size())
        copy_in_body(k, after.data(), &from[(k.halo_before + halo) * width], after.size() - cut);
      rig::get().scale_add(k.stream, own.data(), own.size(), 3, 1);
    };
    const auto report = pipeline(options).run(body, in(input, width), out(earlier, width),
                                              out(later, width), inout(changed, other_width));

    const std::size_t shift = std::min(halo, rows) * width;
    bytes expected(values.size());
    std::copy(values.begin(), values.end() - shift, expected.begin() + shift);
    ASSERT_TRUE(same(earlier.read(), expected)) << "in round " << round;
    expected.assign(values.begin() + shift, values.end());
    expected.resize(values.size());
    ASSERT_TRUE(same(later.read(), expected)) << "in round " << round;
    ASSERT_TRUE(same(changed.read(), scaled(state, 3, 1))) << "in round " << round;
    ASSERT_EQ(next_row, rows);
    ASSERT_LE(report.device_bytes, options.device_budget);
  }
}

/// Streams one-byte rows in place through 256 MiB.
void expect_large_run(std::size_t rows) {
  const auto value_at = [](std::size_t row) -> std::uint8_t {
    return row ^ (row >> 11) ^ (row >> 27);
  };
  const std::unique_ptr<void, void (*)(void*)> owner(std::malloc(rows), std::free);
  const target data(static_cast<std::uint8_t*>(owner.get()), rows);
  detail::in_parallel(rows, [&](std::size_t start, std::size_t count) {
    for (std::size_t row = start; row < start + count; ++row) data[row] = value_at(row);
  });
  std::size_t end = 0;
  const auto body = [&](const chunk& k, target part) {
    end = k.offset + k.size;
    rig::get().scale_add(k.stream, part.data(), part.size(), 3, 1);
  };
  EXPECT_LE(pipeline({.device_budget = 256 * MiB}).run(body, inout(data)).device_bytes, 256 * MiB);
  EXPECT_EQ(end, rows);
  std::atomic<std::size_t> right{0};
  detail::in_parallel(rows, [&](std::size_t start, std::size_t count) {
    std::size_t here = 0;
    for (std::size_t row = start; row < start + count; ++row) {
      here += data[row] == static_cast<std::uint8_t>((3 * value_at(row)) + 1) ? 1 : 0;
    }
    right += here;
  });
  EXPECT_EQ(right, rows);
}

TEST(large_copy, a_pipeline_counts_more_than_2_to_the_31_rows) {
  REQUIRE_NO_SANITIZER();
  expect_large_run((2 * GiB) + 77);
}

TEST(large_copy, a_pipeline_passes_16_gib_through_256_mib) {
  REQUIRE_GPU();
  expect_large_run(16 * GiB);
}

TEST(pipeline, fixed_chunks_end_with_a_remainder_and_the_report_adds_up) {
  const bytes values = pattern(1000, 1);
  bytes result(1000);
  std::vector<std::size_t> finished;
  const auto note = [&](std::size_t done, std::size_t total) { finished.push_back(total - done); };
  const auto report =
      pipeline({.chunk_rows = 300, .progress = note}).run(triple_plus_one, in(values), out(result));
  EXPECT_TRUE(same(result, scaled(values, 3, 1)));
  EXPECT_EQ(finished, (std::vector<std::size_t>{700, 400, 100, 0}));
  EXPECT_EQ(report.chunks, 4U);
  EXPECT_EQ(report.uploaded_bytes + report.downloaded_bytes, 2000U);
  ASSERT_EQ(report.timeline.size(), 12U);
  EXPECT_EQ(report.timeline.back().rows, 100U);
  EXPECT_GT(report.floor_seconds(), 0);
  EXPECT_LE(report.floor_seconds(), report.seconds);
  EXPECT_TRUE(holds(report.summary(), "4 chunks of up to 300 rows"));
  EXPECT_EQ(nlohmann::json::parse(report.trace_json()).at("traceEvents").size(), 4U + 12U);
}

TEST(pipeline_report, derives_the_bottleneck_and_the_overlap) {
  pipeline_report report;
  report.upload_seconds = 2;
  report.compute_seconds = 6;
  report.download_seconds = 2;
  report.seconds = 7;
  EXPECT_EQ(report.bottleneck(), stage::compute);
  EXPECT_EQ(report.overlap(), 0.75);
}

TEST(pipeline, follows_the_callers_stream_and_takes_strided_arrays) {
  const memory device(memory_kind::device, pattern(2000, 1));
  bytes host(2000);
  bytes result(1000);
  const stream caller;
  rig::get().spin(caller, nullptr, 20ms);
  copy_async(host, device, caller);
  const auto body = [](const chunk& k, const array_ref& odd, target to) {
    triple_plus_one(k, {static_cast<const std::uint8_t*>(odd.data()), odd.size()}, to);
  };
  pipeline({.stream = caller}).run(body, in(array_ref(&host[1], {1000}, {{2}})), out(result));
  const bytes expected = scaled(pattern(2000, 1), 3, 1);
  for (std::size_t row = 0; row < 1000; ++row) ASSERT_EQ(result[row], expected[(2 * row) + 1]);
}

TEST(pipeline, zero_copy_moves_nothing_and_needs_pinned_memory) {
  const memory values(memory_kind::pinned, pattern(MiB, 1));
  pinned_buffer<std::uint8_t> result(MiB);
  pipeline line({.zero_copy = true});
  const auto report = line.run(triple_plus_one, in(values), out(result));
  EXPECT_TRUE(same(result, scaled(values.read(), 3, 1)));
  EXPECT_EQ(report.uploaded_bytes + report.device_bytes, 0U);
  const bytes pageable(MiB);
  EXPECT_TRUE(fails(errc::invalid_argument, {"Zero-copy", "array 0", "pageable"},
                    [&] { line.run(triple_plus_one, in(pageable), out(result)); }));
}

TEST(pipeline, a_body_that_throws_reaches_the_caller_and_the_pipeline_goes_on) {
  const bytes values = pattern(10 * MiB, 1);
  pipeline line({.chunk_rows = MiB});
  const auto failing = [](const chunk& k, source from, target to) {
    if (k.offset == 6 * MiB) throw std::range_error("planted");
    triple_plus_one(k, from, to);
  };
  bytes result(values.size());
  EXPECT_THROW(line.run(failing, in(values), out(result)), std::range_error);
  EXPECT_TRUE(same(source(result).first(6 * MiB), source(scaled(values, 3, 1)).first(6 * MiB)));
  const auto nested = [&](const chunk&, source) {
    line.run(triple_plus_one, in(values), out(result));
  };
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"already running"}, [&] { line.run(nested, in(values)); }));
  line.run(triple_plus_one, in(values), out(result));
  EXPECT_TRUE(same(result, scaled(values, 3, 1)));
}

TEST(pipeline, refuses_bad_input_before_any_work_and_takes_zero_rows) {
  bytes a(1000);
  bytes b(999);
  const auto never = [](const chunk&, auto...) { ADD_FAILURE() << "the body was called"; };
  const auto refused = [](std::initializer_list<std::string_view> phrases, const auto& action) {
    return fails(errc::invalid_argument, phrases, action);
  };
  EXPECT_TRUE(refused({"1000", "999"}, [&] { pipeline().run(never, in(a), out(b)); }));
  EXPECT_TRUE(refused({"overlap", "in-out"}, [&] { pipeline().run(never, in(a), out(a)); }));
  EXPECT_TRUE(refused({"rows of 7"}, [&] { pipeline().run(never, in(a, 7)); }));
  EXPECT_TRUE(refused({"budget of 400", "1 row", "512"},
                      [&] { pipeline({.device_budget = 400}).run(never, in(a, 500)); }));
  EXPECT_TRUE(refused({"halo is -1"}, [] { pipeline({.halo = static_cast<std::size_t>(-1)}); }));
  EXPECT_TRUE(refused({"chunk_rows is 0"}, [] { pipeline({.chunk_rows = 0}); }));
  EXPECT_EQ(pipeline().run(never, in(source()), out(target())).chunks, 0U);
  EXPECT_TRUE(pipeline().submit(never, in(source())).done());
}

TEST(submit, items_overlap_within_bounded_memory_and_may_feed_one_another) {
  std::vector<bytes> frames(41, bytes(100'000));
  frames[0] = pattern(100'000, 1);
  pipeline line({.device_budget = MiB});
  transfer last;
  bytes expected = frames[0];
  for (std::size_t index = 0; index + 1 < frames.size(); ++index) {
    const auto slow = [](const chunk& k, source from, target to) {
      triple_plus_one(k, from, to);
      rig::get().spin(k.stream, nullptr, 500us);
    };
    last = line.submit(slow, in(frames[index]), out(frames[index + 1]));
    expected = scaled(expected, 3, 1);
  }
  last.wait();
  EXPECT_TRUE(same(frames.back(), expected));
}

TEST(submit, returns_at_once_until_the_pipeline_is_full) {
  REQUIRE_GPU();  // On the emulated device a body waits for its inputs.
  const bytes frame = pattern(MiB, 1);
  std::vector<bytes> results(20, bytes(MiB));
  const stream caller;
  pipeline line({.stream = caller});
  line.submit(triple_plus_one, in(frame), out(results[0])).wait();
  hold busy(caller);
  std::atomic<int> submitted{0};
  auto feed = std::async(std::launch::async, [&] {
    transfer last;
    for (bytes& result : results) {
      last = line.submit(triple_plus_one, in(frame), out(result));
      ++submitted;
    }
    last.wait();
  });
  EXPECT_TRUE(eventually([&] { return submitted >= 3; }));
  EXPECT_EQ(feed.wait_for(100ms), std::future_status::timeout);
  EXPECT_LE(submitted, 8);
  busy.release();
  feed.get();
  for (const bytes& result : results) EXPECT_TRUE(same(result, scaled(frame, 3, 1)));
}

}  // namespace
}  // namespace hostlink::test
