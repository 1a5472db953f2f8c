#include "support/support.hpp"

namespace hostlink::test {
namespace {

error error_of(int cuda_status, place where = place::here()) {
  try {
    check(cuda_status, where);
  } catch (const error& failure) {
    return failure;
  }
  throw std::logic_error("check did not throw");
}

TEST(check, keeps_the_status_and_the_callers_place) {
  EXPECT_NO_THROW(check(0));
  const int line = __LINE__ + 1;
  const error failure = error_of(9);
  EXPECT_EQ(failure.code(), errc::cuda);
  EXPECT_EQ(failure.cuda_status(), 9);
  EXPECT_EQ(failure.where().line, line);
  EXPECT_TRUE(holds(failure.what(), "status_test.cpp:" + std::to_string(line)));
  EXPECT_TRUE(holds(failure.what(), "cudaErrorInvalidConfiguration"));
}

TEST(check, tells_sticky_faults_from_the_rest) {
  for (const int status : {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    EXPECT_TRUE(error_of(status).sticky()) << status;
    EXPECT_TRUE(holds(error_of(status).what(), "compute-sanitizer"));
  }
  for (const int status : {1, 2, 9, 98, 209, 400, 701, 712, 720, 900}) {
    EXPECT_FALSE(error_of(status).sticky()) << status;
  }
}

TEST(check, says_why_there_is_no_device) {
  const bool has_driver = driver_symbol("cuInit") != nullptr;
  EXPECT_TRUE(holds(error_of(35).what(), has_driver ? "too old" : "No NVIDIA driver"));
  EXPECT_TRUE(holds(error_of(34).what(), "stub"));
  EXPECT_TRUE(holds(error_of(100).what(), "CUDA_VISIBLE_DEVICES"));
}

TEST(check, without_a_gpu_a_copy_says_so_and_never_emulates_silently) {
  IN_NEW_PROCESS("HOSTLINK_DEVICE= CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(device_count(), 0);
  EXPECT_FALSE(emulated());
  const bytes source(4, 1);
  bytes result(4);
  EXPECT_TRUE(fails(errc::no_device, {"Starting CUDA failed", "HOSTLINK_DEVICE=emulated"},
                    [&] { copy(result, source); }));
}

TEST(check, a_launch_with_1025_threads_is_not_sticky_and_the_next_copy_works) {
  REQUIRE_GPU();
  EXPECT_EQ(launch_on_gpu(1024), 0);
  const error failure = error_of(launch_on_gpu(1025));
  EXPECT_FALSE(failure.sticky());
  EXPECT_EQ(failure.code(), errc::cuda);
  const bytes source = pattern(3 * MiB, 1);
  device_buffer<std::uint8_t> device(source.size());
  copy(device, source);
  EXPECT_TRUE(same(read(device.data(), device.size()), source));
}

}  // namespace
}  // namespace hostlink::test
