#include <future>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

TEST(capture, pinned_copies_replay_with_the_bytes_of_the_moment) {
  pinned_buffer<std::uint8_t> input(MiB);
  pinned_buffer<std::uint8_t> output(MiB);
  device_buffer<std::uint8_t> device(MiB);
  const stream s;
  rig::get().begin_capture(s);
  const transfer captured = copy_async(device, input, s);
  rig::get().scale_add(s, device.data(), MiB, 3, 1);
  copy_async(output, device, s);
  EXPECT_TRUE(fails(errc::capturing, {"captured"}, [&] { captured.wait(); }));
  const auto launch = rig::get().end_capture(s);

  for (const std::uint64_t seed : {1, 2}) {
    std::ranges::copy(pattern(MiB, seed), input.begin());
    launch();
    s.sync();
    EXPECT_TRUE(same(output, scaled(pattern(MiB, seed), 3, 1)));
  }
}

TEST(capture, strided_converted_and_many_small_copies_replay_but_rows_are_refused) {
  REQUIRE_KERNELS();
  pinned_buffer<std::uint8_t> input(4096);
  const memory device(memory_kind::device, bytes(4096));
  const array_ref columns(input.data(), {16, 128}, {{256, 1}});
  std::vector<segment> odd_bytes;
  odd_bytes.reserve(32);
  for (std::size_t at = 0; at < 32; ++at)
    odd_bytes.push_back({device.data() + 2048 + at, input.data() + (2 * at) + 1, 1});
  const stream s;
  rig::get().begin_capture(s);
  copy_async({device.data(), {16, 128}}, columns, s);
  copy_async(odd_bytes, s);
  copy_async({static_cast<void*>(device.data() + 4094), dtype::uint16, {1}},
             {input.data() + 5, {1}}, s, {.convert = true});
  EXPECT_TRUE(fails(errc::capturing, {"rows"},
                    [&] { copy_rows_async({device.data(), {16, 128}}, columns, {.stream = s}); }));
  const auto launch = rig::get().end_capture(s);

  const bytes values = pattern(4096, 1);
  std::ranges::copy(values, input.begin());
  launch();
  s.sync();
  bytes expected(4096);
  for (std::size_t at = 0; at < 2048; ++at) expected[at] = values[(at / 128 * 256) + (at % 128)];
  for (std::size_t at = 0; at < 32; ++at) expected[2048 + at] = values[(2 * at) + 1];
  expected[4094] = values[5];
  EXPECT_TRUE(same(device.read(), expected));
}

TEST(capture, staged_and_blocking_copies_are_refused_and_the_capture_survives) {
  const memory device(memory_kind::device, bytes(16, 1));
  const memory pinned(memory_kind::pinned, bytes(16, 7));
  bytes pageable(16, 7);
  const stream s;
  rig::get().begin_capture(s);
  EXPECT_TRUE(fails(errc::capturing, {"pageable", "graph", "pinned_buffer"},
                    [&] { copy_async(device, pageable, s); }));
  EXPECT_TRUE(fails(errc::capturing, {"graph"}, [&] { copy_async(pageable, device, s); }));
  EXPECT_TRUE(fails(errc::capturing, {"copy_async"}, [&] { copy(device, pinned, s); }));
  rig::get().scale_add(s, device.data(), 16, 2, 0);
  rig::get().end_capture(s)();
  s.sync();
  EXPECT_TRUE(same(device.read(), bytes(16, 2)));
}

TEST(capture, on_another_thread_neither_stops_a_first_copy_nor_suffers_from_it) {
  IN_NEW_PROCESS("");
  const memory captured(memory_kind::device, bytes(16, 1));
  const bytes values = pattern(5 * MiB, 1);
  bytes result(values.size());
  device_buffer<std::uint8_t> device;
  const stream capturing;
  rig::get().begin_capture(capturing);
  std::async(std::launch::async, [&] {
    const stream s;
    device = device_buffer<std::uint8_t>(values.size());
    pinned_buffer<std::uint8_t> pinned(values.size());
    copy(device, values, s);
    copy_async(pinned, device, s);
    copy_async(result, pinned, s).wait();
  }).get();
  rig::get().scale_add(capturing, captured.data(), 16, 2, 0);
  rig::get().end_capture(capturing)();
  capturing.sync();
  EXPECT_TRUE(same(result, values));
  EXPECT_TRUE(same(captured.read(), bytes(16, 2)));
}

}  // namespace
}  // namespace hostlink::test
