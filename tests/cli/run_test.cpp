#include "cli/command.hpp"
#include "output.hpp"

namespace hostlink::test {
namespace {

using cli::json;

TEST(run_command, takes_large_pageable_copies_however_a_program_finds_the_driver) {
  const std::string driver = test_program("libfake_cuda.so");
  const auto [status, out, err] = run_hostlink("run --json -- env HOSTLINK_RUN_ENGINE=" + driver +
                                               " " + test_program("fake_client") + " " + driver);
  ASSERT_EQ(status, 0) << err;
  EXPECT_EQ(out,
            "engine 100000000 1\nengine 100000000 77\ndriver 1000 0\ndriver 100000000 0\ndriver "
            "100000001 0\n"
            "engine 100000000 2\ndriver_per_thread 1000 0\ndriver_of_the_future 0 0\n"
            "engine 100000000 1\nengine 100000000 1\ndriver 100000000 0\nabsent\n");
  const json report = json::parse(err);
  EXPECT_EQ(report.at("handled"), (json{{"copies", 5}, {"bytes", 500'000'000}}));
  EXPECT_EQ(report.at("passed").at("small").at("bytes"), 2000);
  EXPECT_EQ(report.at("passed").at("not_pageable").at("copies"), 1);
  EXPECT_EQ(report.at("passed").at("other"),
            (json{{"copies", 2}, {"bytes", 200'000'001}, {"cause", "It is odd."}}));
}

TEST(run_command, leaves_the_engine_alone_after_each_version_of_the_reset) {
  const std::string driver = test_program("libfake_cuda.so");
  const std::string command =
      "run -- env HOSTLINK_RUN_ENGINE=" + driver + " " + test_program("fake_client") + " " + driver;
  for (const char* version : {" 7000", " 11000", " 13000"}) {
    const auto [status, out, err] = run_hostlink(command + version);
    ASSERT_EQ(status, 0) << err;
    EXPECT_TRUE(out.ends_with("driver 100000000 0\nabsent\n")) << version;
  }
}

TEST(run_command, sees_the_runtime_reset_its_device) {
  REQUIRE_GPU();
  const auto [status, out, err] = run_hostlink("run -- " + test_program("unmodified") + " reset");
  ASSERT_EQ(status, 0) << err;
  EXPECT_TRUE(holds(err, "in 2 copies, declined: The program has reset its device.")) << err;
}

TEST(run_command, leaves_every_copy_to_the_driver_and_says_why_if_the_engine_is_missing) {
  const auto [status, out, err] =
      run_hostlink("run -- env HOSTLINK_RUN_ENGINE=/absent.so " + test_program("fake_client") +
                   " " + test_program("libfake_cuda.so"));
  EXPECT_EQ(status, 0);
  EXPECT_FALSE(holds(out, "engine"));
  EXPECT_TRUE(holds(err, "handled 0 B in 0 copies"));
  EXPECT_TRUE(holds(err, "/absent.so"));
}

TEST(run_command, changes_no_result_of_a_program_with_a_static_runtime) {
  REQUIRE_GPU();
  const command_result plain = run_command(test_program("unmodified"));
  const auto [status, out, err] = run_hostlink("run --json -- " + test_program("unmodified"));
  ASSERT_EQ(plain.status, 0) << plain.err;
  ASSERT_EQ(status, 0) << err;
  EXPECT_EQ(out, plain.out);
  const json report = json::parse(err);
  EXPECT_EQ(report.at("handled").at("copies"), 9);
  EXPECT_EQ(report.at("passed").at("capturing").at("copies"), 1);
}

}  // namespace
}  // namespace hostlink::test
