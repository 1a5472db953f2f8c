#include "transfer/reroute.hpp"

#include <algorithm>

#include "memory/host_pages.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

TEST(reroute, follows_its_stream_and_is_done_with_the_host_end_on_return) {
  rig::get().set_device(0);
  const bytes values = pattern((5 * MiB) + 1, 1);
  bytes source = values;
  const memory device(memory_kind::device, bytes(values.size()));
  const stream s;
  rig::get().spin(s, nullptr, 20ms);
  rig::get().scale_add(s, device.data(), device.size(), 0, 0);
  ASSERT_TRUE(detail::reroute(device.data(), source.data(), source.size(), s));
  std::ranges::fill(source, 0);
  rig::get().spin(s, nullptr, 20ms);
  rig::get().scale_add(s, device.data(), device.size(), 3, 1);

  // New memory, but for the bytes on either side.
  const detail::host_pages pages(8 * MiB, detail::no_node);
  const std::span fresh(reinterpret_cast<std::uint8_t*>(pages.data()) + 100, values.size() + 2);
  fresh.front() = fresh.back() = 9;
  ASSERT_TRUE(detail::reroute(&fresh[1], device.data(), values.size(), s));
  EXPECT_TRUE(same(fresh.subspan(1, values.size()), scaled(values, 3, 1)));
  EXPECT_EQ(fresh.front() + fresh.back(), 18);
}

TEST(reroute, leaves_a_capture_alone) {
  rig::get().set_device(0);
  const bytes values(MiB, 1);
  const memory device(memory_kind::device, bytes(MiB));
  const stream s;
  rig::get().begin_capture(s);
  EXPECT_FALSE(detail::reroute(device.data(), values.data(), MiB, s));
  rig::get().scale_add(s, device.data(), MiB, 1, 5);
  rig::get().end_capture(s)();
  s.sync();
  EXPECT_TRUE(same(device.read(), bytes(MiB, 5)));
}

}  // namespace
}  // namespace hostlink::test
