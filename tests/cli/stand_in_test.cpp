// What users see of each driver that the stand-in plays. tests/CMakeLists.txt runs the copies
// there.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/command.hpp"

namespace hostlink::test {
namespace {

std::string with_driver(std::string_view profile) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").replace_filename("stand_in");
  return detail::text(
      "HOSTLINK_DEVICE=cuda HOSTLINK_WITHOUT= STAND_IN_DRIVER={} "
      "LD_LIBRARY_PATH='{}':$LD_LIBRARY_PATH",
      profile, folder.c_str());
}

/// What `info` says was given up. Each finding about that must have the same reason.
std::map<std::string, std::string> given_up(const std::string& variables) {
  const command_result result = run_hostlink("info --json", variables);
  EXPECT_EQ(result.status, 0) << result.err;
  const auto report = nlohmann::json::parse(result.out);
  std::map<std::string, std::string> reasons = report["gpus"][0]["given_up"];
  EXPECT_FALSE(report["gpus"][0]["measured"].is_null());
  for (const auto& [name, reason] : reasons) {
    const auto says_so = [&](const auto& each) {
      return each["id"] == "no_" + name && each["evidence"] == reason;
    };
    EXPECT_EQ(std::ranges::count_if(report["findings"], says_so), name == "batch_copy" ? 0 : 1);
  }
  return reasons;
}

TEST(stand_in, info_says_what_an_old_driver_lacks) {
  auto reasons = given_up(with_driver("old_driver"));
  EXPECT_EQ(reasons.size(), 2U);
  EXPECT_TRUE(holds(reasons["kernels"], "the driver is for CUDA 12.0"));
  EXPECT_TRUE(holds(reasons["batch_copy"], "12.8"));
}

TEST(stand_in, info_says_what_an_old_gpu_lacks_and_what_is_turned_off) {
  auto reasons = given_up(with_driver("old_gpu") + " HOSTLINK_WITHOUT=' Batch_Copy,'");
  EXPECT_EQ(reasons.size(), 3U);
  EXPECT_TRUE(holds(reasons["kernels"], "no kernel image"));
  EXPECT_TRUE(holds(reasons["virtual_memory"], "does not offer"));
  EXPECT_TRUE(holds(reasons["batch_copy"], "HOSTLINK_WITHOUT"));
}

TEST(stand_in, info_says_that_memory_operations_are_refused) {
  EXPECT_TRUE(holds(given_up(with_driver("no_memory_operations"))["stream_memory_operations"],
                    "not supported"));
}

TEST(stand_in, info_says_why_wsl_has_no_batches) {
  const std::string table = run_hostlink("info", with_driver("wsl")).out;
  EXPECT_TRUE(holds(table, "Goes without    batch_copy: The GPU has an address of its own"));
  EXPECT_FALSE(holds(table, "kernels"));
}

TEST(stand_in, a_driver_before_cuda_12_is_named_with_the_oldest_that_works) {
  const auto report =
      nlohmann::json::parse(run_hostlink("info --json", with_driver("cuda_11")).out);
  EXPECT_TRUE(holds(report["no_gpu"], "only CUDA 11.8: update it to 525"));
}

TEST(stand_in, an_integrated_gpu_has_the_memory_that_is_available_and_not_only_the_free) {
  IN_NEW_PROCESS(with_driver("integrated"));
  EXPECT_GT(gpu().free_bytes(0), 64 * MiB);
  EXPECT_LE(gpu().free_bytes(0), detail::address_space::device_capacity);
}

TEST(stand_in, in_wsl_faults_on_the_hosts_address_for_registered_memory) {
  IN_NEW_PROCESS(with_driver("wsl"));
  pinned_buffer<std::byte> host(KiB);
  device_buffer<std::byte> device(KiB);
  const stream s;
  const auto move_from = [&](const void* source) {
    gpu().move_strided(gpu().bind(s), detail::contiguous_part(device.data(), source, KiB), {});
    s.sync();
  };
  move_from(gpu().mapped_address(0, host.data()));
  EXPECT_TRUE(fails(errc::device_fault, {"illegal"}, [&] { move_from(host.data()); }));
}

}  // namespace
}  // namespace hostlink::test
