#include <gtest/gtest.h>

#include <hostlink/hostlink.hpp>

#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  constexpr int skipped_status = 77;
  testing::InitGoogleTest(&argc, argv);
  // The same programs on every run, unless the caller asks for others.
#ifdef __SANITIZE_THREAD__
  setenv("RC_PARAMS", "seed=2 max_success=12 noshrink=1", 0);
#else
  setenv("RC_PARAMS", "seed=1 max_success=40 noshrink=1", 0);
#endif
  // A test in a process of its own decides for itself when hostlink is first used.
  const bool alone = std::getenv("HOSTLINK_TEST_ALONE") != nullptr;
  if (!alone && !testing::GTEST_FLAG(list_tests) && hostlink::device_count() == 0) {
    std::puts("SKIPPED: there is no GPU. Set HOSTLINK_DEVICE=emulated to run without one.");
    return skipped_status;
  }
  return RUN_ALL_TESTS();
}
