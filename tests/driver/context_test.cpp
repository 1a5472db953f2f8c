#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "driver/cuda/library.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

/// Whether a blocking copy in stream 0 is refused with `phrase` while that context is current.
testing::AssertionResult refused_under(void* context, std::string_view phrase) {
  const detail::cuda_library cuda = detail::load_cuda_library();
  device_buffer<int> device(1);
  const std::vector source{1};
  check(cuda.cuCtxPushCurrent_(static_cast<CUcontext>(context)));
  auto refused = fails(errc::invalid_argument, {phrase}, [&] { copy(device, source); });
  check(cuda.cuCtxPopCurrent_(nullptr));
  return refused;
}

TEST(context, a_green_one_lends_its_streams_and_is_named_where_it_is_current) {
  REQUIRE_DRIVER();
  if (detail::installed_driver_version() < 12050) GTEST_SKIP() << "needs CUDA 12.5";
  IN_NEW_PROCESS("");
  const other_context green = rig::get().make_context(true);
  const stream_ref s(green.stream);
  for (const std::int64_t rows : {16, 1 << 20}) {
    const bytes source = pattern(rows * 40, 1);
    device_buffer<std::uint8_t> device(source.size());
    bytes even(source.size() / 2);
    rig::get().spin(s, nullptr, 20ms);
    copy_async(device, source, s);
    rig::get().scale_add(s, device.data(), device.size(), 1, 3);
    copy(array_ref(even.data(), dtype::uint8, {rows * 20}),
         array_ref(device.data(), dtype::uint8, {rows * 20}, {.strides = {2}}), s);
    bytes expected(even.size());
    for (std::size_t at = 0; at < even.size(); ++at) expected[at] = source[2 * at] + 3;
    EXPECT_TRUE(same(even, expected));
  }
  EXPECT_TRUE(refused_under(green.context, "green context"));
}

TEST(context, one_that_was_created_is_named) {
  REQUIRE_DRIVER();
  IN_NEW_PROCESS("");
  const other_context created = rig::get().make_context(false);
  device_buffer<int> device(1);
  const std::vector source{1};
  EXPECT_TRUE(fails(errc::invalid_argument, {"The stream", "cuCtxCreate"},
                    [&] { copy(device, source, created.stream); }));
  EXPECT_TRUE(refused_under(created.context, "thread uses a context made with cuCtxCreate"));
}

TEST(context, a_fork_after_another_library_started_cuda_is_named_and_can_share_buffers) {
  REQUIRE_DRIVER();
  IN_NEW_PROCESS("");
  ASSERT_EQ(reinterpret_cast<int (*)(unsigned)>(driver_symbol("cuInit"))(0), 0);
  const pid_t child = fork();
  if (child == 0) {
    const auto named =
        fails(errc::no_device, {"forked", "spawn"}, [] { const device_buffer<int> one(1); });
    std::fputs(named.message(), stderr);
    _exit(named && shared_buffer<int>(3).size() == 3 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace hostlink::test
