#include "memory/array_memory.hpp"

#include "memory/recycler.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

TEST(recycler, keeps_within_its_bound_and_lets_the_oldest_go) {
  detail::recycler<bytes> blocks(250);
  for (const std::uint8_t mark : {1, 2, 3}) blocks.give({bytes(100, mark)});
  blocks.give({bytes(251)});
  EXPECT_EQ(blocks.bytes(), 200U);
  const auto any = [](bytes&) { return true; };
  EXPECT_TRUE(blocks.take(101, any).empty());
  EXPECT_TRUE(blocks.take(50, any).empty()) << "half of the block would be wasted";
  EXPECT_EQ(blocks.take(95, any).front().front(), 2);
  EXPECT_EQ(blocks.clear(), 100U);
}

TEST(array_memory, on_the_host_is_reused_until_trimmed) {
  trim();
  const void* first = detail::new_host_array(4 * MiB).get();
  EXPECT_EQ(pool_stats().recycled_host, 4 * MiB);
  EXPECT_EQ(detail::new_host_array((4 * MiB) - 5).get(), first);
  EXPECT_EQ(trim(), 4 * MiB);
  EXPECT_EQ(pool_stats().recycled_host, 0U);
}

TEST(array_memory, on_the_device_is_reused_only_after_work_that_hostlink_never_saw) {
  trim();
  const stream foreign;
  auto first = detail::new_device_array(0, MiB);
  const void* address = first.get();
  hold busy(foreign);
  rig::get().scale_add(foreign, first.get(), MiB, 1, 1);
  first.reset();
  const auto second = detail::new_device_array(0, MiB);
  EXPECT_NE(second.get(), address);
  busy.release();
  foreign.sync();
  EXPECT_TRUE(eventually([&] { return detail::new_device_array(0, MiB).get() == address; }));
}

TEST(array_memory, on_the_host_may_be_dropped_under_a_copy) {
  const bytes values = pattern(4 * MiB, 1);
  const memory source(memory_kind::device, values);
  const memory other(memory_kind::device, bytes(values.size(), 9));
  const memory target(memory_kind::device, bytes(values.size()));
  const auto download = [](const memory& from) {
    return to_host({from.data(), {static_cast<std::int64_t>(from.size())}});
  };
  const stream s;
  for (const bool trimming : {false, true}) {
    trim();
    std::optional<host_array> dropped = download(source);
    hold busy(s);
    const transfer upload = copy_async(target.data(), dropped->data(), values.size(), s);
    dropped.reset();
    ASSERT_EQ(pool_stats().recycled_host, 0U);
    if (trimming) trim();
    const host_array next = download(other);
    busy.release();
    upload.wait();
    EXPECT_TRUE(same(target.read(), values));
    EXPECT_EQ(pool_stats().recycled_host, values.size());
  }
}

TEST(array_memory, on_the_device_is_freed_later_if_it_is_dropped_while_the_device_is_busy) {
  REQUIRE_NO_SANITIZER();
  IN_NEW_PROCESS("");
  detail::free_lazily_when([] { return true; });
  auto large = detail::new_device_array(0, detail::tuning::recycled_device_bytes + 1);
  const void* address = large.get();
  const stream other;
  hold busy(other);
  large.reset();
  std::this_thread::sleep_for(3 * detail::tuning::monitor_period);
  EXPECT_FALSE(other.done());
  EXPECT_EQ(kind_of(address), memory_kind::device);
  busy.release();
  EXPECT_TRUE(eventually([&] { return kind_of(address) != memory_kind::device; }));
}

}  // namespace
}  // namespace hostlink::test
