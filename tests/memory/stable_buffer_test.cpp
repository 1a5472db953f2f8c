// Device memory that is given back and mapped again at the same address.
#include <thread>

#include "base/tuning.hpp"
#include "memory/stable_range.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t piece = detail::tuning::stable_piece_bytes;

class stable : public testing::Test {
 protected:
  void SetUp() override {
    if (detail::driver::get().offers(0, detail::capability::virtual_memory)) return;
    try {
      const stable_buffer refused(1);
      FAIL() << "A driver without virtual memory made a stable buffer.";
    } catch (const error& failure) {
      ASSERT_EQ(failure.code(), errc::unsupported);
    }
    GTEST_SKIP() << "needs virtual memory";
  }

  static array_ref part_of(const stable_buffer& buffer, std::size_t offset, std::size_t size) {
    return {buffer.data() + offset, dtype::uint8, {static_cast<std::int64_t>(size)}};
  }

  static bytes read(const array_ref& array) {
    bytes values(array.size_bytes());
    copy(values.data(), array.data(), values.size());
    return values;
  }
};

TEST_F(stable, a_graph_runs_again_after_its_memory_was_given_back_and_resumed) {
  stable_buffer buffer(piece + 1000);
  const std::array arrays{part_of(buffer, 0, buffer.size())};
  copy(buffer.data(), bytes(buffer.size(), 1).data(), buffer.size());
  const stream work;
  rig::get().begin_capture(work);
  rig::get().scale_add(work, buffer.data(), buffer.size(), 2, 1);
  const std::function<void()> launch = rig::get().end_capture(work);
  const std::vector stored = store_for_updates(arrays);
  for (const int expected : {3, 7, 15}) {
    launch();
    update(stored, arrays, {.stream = work});
    buffer.unmap();
    EXPECT_EQ(buffer.mapped_bytes(), 0U);
    const memory other(memory_kind::device, bytes(buffer.size(), 0xEE));
    resume(arrays, stored);
    EXPECT_TRUE(same(read(arrays[0]), bytes(buffer.size(), expected)));
  }
}

TEST_F(stable, unmapping_waits_for_every_stream_and_gives_the_memory_back) {
  stable_buffer buffer(3 * piece);
  const memory result(memory_kind::pinned, bytes(64));
  copy(buffer.data(), bytes(64, 5).data(), 64);
  const stream busy;
  rig::get().spin(busy, nullptr, std::chrono::milliseconds(100));
  copy_async(result.data(), buffer.data(), 64, busy);
  const std::size_t free = detail::driver::get().free_bytes(0);
  buffer.unmap();
  EXPECT_TRUE(same(result.read(), bytes(64, 5)));
  EXPECT_GE(detail::driver::get().free_bytes(0), free + (3 * piece));
  buffer.unmap();
  buffer.map();
  buffer.map();
  EXPECT_EQ(buffer.mapped_bytes(), 3 * piece);
}

TEST_F(stable, a_resume_maps_only_what_it_needs_and_the_rest_is_refused) {
  stable_buffer buffer(3 * piece);
  const bytes values = pattern(1000, 1);
  const std::array arrays{part_of(buffer, piece - 500, 1000)};
  copy(buffer.data() + piece - 500, values.data(), values.size());
  const std::vector stored = store(arrays);
  buffer.unmap();
  EXPECT_THROW(resume(std::array{part_of(buffer, 0, 999)}, stored), error);
  EXPECT_EQ(buffer.mapped_bytes(), 0U);
  resume(arrays, stored);
  EXPECT_EQ(buffer.mapped_bytes(), 2 * piece);
  EXPECT_TRUE(same(read(arrays[0]), values));
  try {
    read(part_of(buffer, (2 * piece) - 1, 2));
    FAIL() << "Unmapped memory was read.";
  } catch (const error& failure) {
    EXPECT_TRUE(holds(failure.what(), "unmapped"));
  }
}

TEST_F(stable, pieces_that_were_mapped_for_one_array_leave_only_together) {
  stable_buffer buffer(5 * piece);
  const auto range = detail::stable_range::at(detail::address_of(buffer.data()));
  const auto halves = [&](std::size_t first, std::size_t end) {
    return detail::address_range::of(buffer.data() + (first * piece / 2),
                                     (end - first) * piece / 2);
  };
  EXPECT_EQ(range->unmap(halves(1, 5)), piece);
  buffer.unmap();
  range->map(halves(1, 9));
  EXPECT_EQ(range->unmap(halves(4, 8)), 0U);
  EXPECT_EQ(range->unmap(halves(0, 6)), piece);
  EXPECT_EQ(range->unmap(halves(2, 9)), 3 * piece);
  EXPECT_EQ(buffer.mapped_bytes(), piece);
}

TEST_F(stable, a_resume_that_finds_too_little_memory_fails_whole_and_can_be_tried_again) {
  if (on_gpu()) GTEST_SKIP() << "would fill the GPU";
  std::array<stable_buffer, 2> buffers{stable_buffer(5 * piece), stable_buffer(5 * piece)};
  const bytes values = pattern(5 * piece, 2);
  const std::array arrays{part_of(buffers[0], 0, 5 * piece), part_of(buffers[1], 0, 5 * piece)};
  for (const stable_buffer& each : buffers) copy(each.data(), values.data(), values.size());
  const std::vector stored = store(arrays);
  for (stable_buffer& each : buffers) each.unmap();
  trim();
  stable_buffer filler(detail::driver::get().free_bytes(0) - (8 * piece));
  try {
    resume(arrays, stored);
    FAIL() << "The resume took more memory than there is.";
  } catch (const error& failure) {
    EXPECT_EQ(failure.code(), errc::out_of_device_memory);
  }
  EXPECT_EQ(buffers[0].mapped_bytes() + buffers[1].mapped_bytes(), 0U);
  filler = {};
  resume(arrays, stored);
  for (const array_ref& each : arrays) EXPECT_TRUE(same(read(each), values));
}

TEST_F(stable, an_empty_buffer_has_nothing_and_a_size_past_any_device_is_refused) {
  stable_buffer empty(0);
  empty.unmap();
  empty.map();
  EXPECT_EQ(empty.data(), nullptr);
  EXPECT_THROW(stable_buffer(SIZE_MAX), error);
}

TEST_F(stable, a_known_capture_on_another_thread_survives_a_wait_for_the_device) {
  const memory counted(memory_kind::device, bytes(64, 1));
  const memory other(memory_kind::pinned, bytes(64, 1));
  const stream captured;
  const stream busy;
  rig::get().scale_add(busy, other.data(), 64, 1, 0);
  rig::get().spin(busy, nullptr, std::chrono::milliseconds(100));
  rig::get().scale_add(busy, other.data(), 64, 1, 1);
  detail::driver::note_capture(true);
  rig::get().begin_capture(captured);
  rig::get().scale_add(captured, counted.data(), 64, 3, 0);
  std::thread([] { detail::driver::get().wait_for_device(0); }).join();
  const bytes seen(other.data(), other.data() + 64);
  const auto found = detail::driver::get().captured_addresses(detail::driver::get().bind(captured));
  rig::get().end_capture(captured)();
  detail::driver::note_capture(false);
  captured.sync();
  EXPECT_TRUE(same(seen, bytes(64, 2)));
  EXPECT_TRUE(same(counted.read(), bytes(64, 3)));
  ASSERT_EQ(found.has_value(), on_gpu());
  if (found) {
    EXPECT_EQ(std::ranges::count(*found, detail::address_of(counted.data())), 1);
  }
}

}  // namespace
}  // namespace hostlink::test
