#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/text.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using shared_bytes = shared_buffer<std::uint8_t>;

std::size_t open_memfds() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/fd"), [](auto& each) {
        std::error_code gone;
        return read_symlink(each.path(), gone).native().starts_with("/memfd:hostlink");
      });
}

TEST(sharing, two_processes_use_one_buffer_as_pinned_memory) {
  const bytes values = pattern((5 * MiB) + 1, 1);
  if (const char* handle = std::getenv("HOSTLINK_TEST_HANDLE")) {
    shared_bytes theirs = shared_bytes::open(handle);
    ASSERT_EQ(kind_of(&theirs[values.size() - 1]), memory_kind::pinned);
    device_buffer<std::uint8_t> device(theirs.size());
    copy_async(device, theirs);
    rig::get().scale_add({}, device.data(), device.size(), 3, 1);
    copy(theirs, device);
    EXPECT_EQ(pool_stats().staging, 0U);
    return;
  }
  shared_bytes own(values.size());
  EXPECT_TRUE(same(own, bytes(values.size())));
  EXPECT_EQ(kind_of(own.data()), memory_kind::pinned);
  copy(own, memory(memory_kind::device, values));
  rerun_alone("HOSTLINK_TEST_HANDLE=" + share(own.data()));
  EXPECT_TRUE(same(own, scaled(values, 3, 1)));
}

TEST(sharing, a_forked_child_fills_it_and_a_killed_process_leaves_nothing) {
  IN_NEW_PROCESS("");
  shared_buffer<char> note(200);
  const std::string handle = share(note.data());
  const pid_t child = fork();
  if (child == 0) {
    const shared_bytes childs(1000);
    std::ranges::copy(share(childs.data()), shared_buffer<char>::open(handle).begin());
    raise(SIGKILL);
  }
  waitpid(child, nullptr, 0);
  EXPECT_TRUE(
      fails(errc::io, {"no longer has"}, [&] { std::ignore = shared_bytes::open(note.data()); }));
}

TEST(sharing, outlives_its_maker_and_goes_with_its_last_user) {
  const std::size_t registered = pool_stats().registered;
  shared_buffer<int> first(1000, {.pin = false});
  EXPECT_EQ(kind_of(first.data()), memory_kind::pageable);
  const std::string handle = share(&first[999]);
  auto second = shared_buffer<int>::open(" " + handle + "\n");
  first[999] = 7;
  first = {};
  EXPECT_EQ(second.size(), 1000U);
  EXPECT_EQ(shared_buffer<int>::open(share(second.data()))[999], 7);

  // This one takes the first's descriptor number.
  shared_buffer<int> unrelated(1000);
  EXPECT_TRUE(
      fails(errc::io, {"no longer has"}, [&] { std::ignore = shared_bytes::open(handle); }));
  second = {};
  unrelated = {};
  EXPECT_EQ(open_memfds(), 0U);
  EXPECT_EQ(pool_stats().registered, registered);
}

TEST(sharing, a_dropped_buffer_stays_until_its_copy_ends) {
  const bytes values = pattern(MiB, 1);
  const memory device(memory_kind::device, bytes(MiB));
  const stream s;
  for (const bool pin : {true, false}) {
    shared_bytes own(MiB, {pin});
    std::ranges::copy(values, own.begin());
    copy(device, own, s);
    hold busy(s);
    const transfer upload = copy_async(device, own, s);
    own = {};
    EXPECT_EQ(open_memfds(), 1U);
    busy.release();
    upload.wait();
    EXPECT_TRUE(same(device.read(), values));
    trim();
    EXPECT_EQ(open_memfds(), 0U);
  }
}

TEST(sharing, refuses_other_memory_and_bad_handles) {
  const auto refused = [](const void* pointer, std::string_view cause) {
    return fails(errc::invalid_argument, {cause, "shared_buffer"},
                 [&] { std::ignore = share(pointer); });
  };
  EXPECT_TRUE(refused(managed_buffer<int>(1).data(), "cannot share managed memory"));
  EXPECT_TRUE(refused(pinned_buffer<int>(1).data(), "pinned memory"));
  EXPECT_TRUE(refused(bytes(1).data(), "pageable memory"));
  const shared_bytes odd(7);
  const std::string handle = share(odd.data());
  EXPECT_TRUE(fails(errc::invalid_argument, {"7 bytes", "of 4"},
                    [&] { std::ignore = shared_buffer<int>::open(handle); }));
  for (const std::string& bad :
       {std::string(), handle + ":1", handle.substr(1), std::string("/dev/zero")}) {
    EXPECT_TRUE(fails(errc::invalid_argument, {"not a handle"},
                      [&] { std::ignore = shared_bytes::open(bad); }));
  }
  EXPECT_TRUE(fails(errc::out_of_pinned_memory, {"more than"}, [] { shared_bytes(GiB * GiB); }));
}

}  // namespace
}  // namespace hostlink::test
