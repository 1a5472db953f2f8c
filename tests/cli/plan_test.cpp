#include "cli/command.hpp"
#include "output.hpp"

namespace hostlink::test {
namespace {

using cli::json;

json plan(const std::string& arguments) {
  const auto [status, out, err] =
      run_hostlink("plan --json " + arguments, "HOSTLINK_DEVICE= CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(status, 0) << err;
  return json::parse(out);
}

TEST(plan_command, predicts_from_a_preset_with_no_gpu) {
  const json result = plan("--gpu l40s --in '4 GB' --out 4gb");
  EXPECT_NEAR(result.at("upload_seconds").get<double>(), 0.127, 0.0005);
  EXPECT_NEAR(result.at("kernel_share").get<double>(), 0.035, 0.0005);
  EXPECT_NEAR(result.at("to_hide_the_copies").at("memory_passes").get<double>(), 13.7, 0.05);
  EXPECT_TRUE(holds(run_hostlink("plan --gpu l40s --in 4GB").out, "27.4 passes"));
  for (const char* kernel : {"48ms", "'0.048 s'", "48000us", "48000µs"}) {
    const json given = plan(std::string("--link c2c --in 57.6GB --chunks 4 --kernel ") + kernel);
    EXPECT_NEAR(given.at("serial_seconds").get<double>(), 0.176, 1e-9);
    EXPECT_NEAR(given.at("overlapped_seconds").get<double>(), 0.140, 0.0001);
  }
}

TEST(plan_command, takes_what_bench_measured_duplex_included) {
  scratch_folder folder;
  json bench = json::parse(run_hostlink("bench --json --max-size 1").out);
  bench["device"] = {{"name", "NVIDIA H200"}, {"emulated", false}};
  for (const char* direction : {"upload", "download", "both"}) {
    bench.at("link").at(direction).at("gb_per_s") = 50;
  }
  const std::string file = folder.write("bench.json", "\xEF\xBB\xBF" + bench.dump(1) + "\r\n");
  const json result = plan("--measured " + file + " --in 1GB --out 1GB --kernel 1ms");
  EXPECT_DOUBLE_EQ(result.at("floor_seconds").get<double>(), 0.04);
  EXPECT_EQ(result.at("gpu"), "NVIDIA H200");

  const auto refused = [&](const std::string& contents, std::string_view cause) {
    expect_refusal(run_hostlink("plan --in 1G --measured " + folder.write("bad", contents)), 1,
                   cause);
  };
  refused("{", "bench --json");
  for (std::string path : {"/command", "/schema_version", "/device/emulated", "/device/name",
                           "/link/upload/gb_per_s", "/link/both/gb_per_s"}) {
    const json::json_pointer place(path);
    std::ranges::replace(path, '/', '.');
    json changed = bench;
    changed[place] = nullptr;
    refused(changed.dump(), "Its field " + path.substr(1) + " is null, and must be ");
    changed[place.parent_pointer()] = nullptr;
    refused(changed.dump(), "It has no field ");
  }
  bench["device"]["emulated"] = true;
  refused(bench.dump(), "emulated");
  bench["schema_version"] = 2;
  refused(bench.dump(), "version is 2");
}

TEST(plan_command, names_the_cause_or_the_choices) {
  expect_refusal(run_hostlink("plan --gpu h1000 --in 1G"), 2, "H100, H200");
  expect_refusal(run_hostlink("plan --link pcie9 --in 1G --kernel 1s"), 2, "3.0 to 7.0");
  expect_refusal(run_hostlink("plan --gpu h100 --in=-1G"), 2, "negative");
  expect_refusal(run_hostlink("plan --gpu h100 --in 1G --kernel 5"), 2, "unit");
  expect_refusal(run_hostlink("plan --gpu h100 --in 1G --chunks 0"), 2, "--chunks");
  expect_refusal(run_hostlink("plan --gpu h100"), 2, "--in");
  expect_refusal(run_hostlink("plan --in 1G"), 2, "--gpu");
  expect_refusal(run_hostlink("plan --link pcie4 --in 1G"), 2, "--kernel");
}

}  // namespace
}  // namespace hostlink::test
