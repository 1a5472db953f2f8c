#include "cli/command.hpp"
#include "info/report.hpp"
#include "info/verdict.hpp"

namespace hostlink::test {
namespace {

/// Two sockets, and on the first a GPU for PCIe 5.0 x16 in a slot for the same.
class described_machine : public testing::Test {
 protected:
  void SetUp() override {
    describe_link(slot, "max", "32.0", 16);
    describe_link(card, "max", "32.0", 16);
    describe_link(card, "current", "32.0", 16);
    root.write(card + "/vendor", "0x10de\n");
    root.write(card + "/class", "0x030200\n");
    std::filesystem::create_directories(root.path() / "sys/bus/pci/devices");
    create_directory_symlink(root.path() / card, root.path() / "sys/bus/pci/devices/0000:3b:00.0");
    root.write("sys/devices/system/node/node0/cpulist", "0-31\n");
    root.write("sys/devices/system/node/node1/cpulist", "32-63\n");
    root.write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
    root.write("sys/kernel/iommu_groups/0/type", "identity\n");
    root.write("proc/sys/kernel/osrelease", "6.8.0-generic\n");
    root.write("proc/self/cgroup", "0::/\n");
  }

  void describe_link(const std::string& of, const std::string& which, const std::string& rate,
                     int width) {
    root.write(of + "/" + which + "_link_speed", rate + " GT/s PCIe\n");
    root.write(of + "/" + which + "_link_width", std::to_string(width) + "\n");
  }

  cli::link_reading link() { return cli::read_link("0000:3B:00.0", root.path()); }

  cli::machine_facts examined(double pinned = 53, double staged = 50) {
    const cli::copy_speeds speeds{pinned, 5, std::min(pinned, staged)};
    return {cli::describe_host(root.path(), detail::parse_cpu_list(cpus)),
            {{0, traits, idle.value_or(link()), link(), GiB, speeds, speeds}}};
  }

  static void expect_only(const cli::machine_facts& machine, std::string_view id,
                          std::string_view verdict, std::string_view evidence,
                          std::string_view remedy) {
    const std::vector found = findings_in(machine);
    ASSERT_EQ(found.size(), 1U) << as_table(machine);
    EXPECT_EQ(found[0].id, id);
    EXPECT_TRUE(holds(machine_verdict(machine), verdict));
    EXPECT_TRUE(holds(found[0].evidence, evidence));
    EXPECT_TRUE(holds(found[0].remedy, remedy));
  }

  scratch_folder root;
  const std::string slot = "sys/devices/pci0000:3a/0000:3a:00.0";
  const std::string card = slot + "/0000:3b:00.0";
  std::string cpus = "0-63";
  device_traits traits{"A GPU", "0000:3B:00.0", 0, unified_memory::managed_only};
  std::optional<cli::link_reading> idle;
};

TEST_F(described_machine, that_is_healthy) {
  EXPECT_TRUE(machine_verdict(examined()).starts_with("Healthy")) << as_table(examined());
  EXPECT_EQ(examined().host.iommu, "passthrough");
  EXPECT_EQ(cli::first_gpu_link(root.path()).value_or(cli::link_state{1, 1}).text(),
            "PCIe 5.0 x16");
}

TEST_F(described_machine, with_a_narrow_link) {
  describe_link(card, "current", "32.0", 8);
  expect_only(examined(26), "narrow_link", "x8 in an x16 slot: half the speed", "PCIe 5.0 x8",
              "Reseat");
  describe_link(card, "current", "32.0", 4);
  describe_link(slot, "max", "32.0", 4);
  expect_only(examined(13), "narrow_link", "x16 card in an x4 slot: a quarter", "slot PCIe 5.0 x4",
              "Move the card");
}

TEST_F(described_machine, with_a_low_generation_only_when_idle_is_healthy) {
  describe_link(card, "current", "2.5", 16);
  idle = link();
  expect_only(examined(3), "low_generation", "PCIe 1.0 under load", "allows is PCIe 5.0",
              "firmware");
  describe_link(card, "current", "32.0", 16);
  EXPECT_TRUE(machine_verdict(examined()).starts_with("Healthy"));
  EXPECT_TRUE(holds(as_table(examined()), "drops to PCIe 1.0 x16 when idle"));
}

TEST_F(described_machine, behind_a_slower_link_or_with_slow_copies) {
  expect_only(examined(20), "slow_link", "only 32% of the link", "20.0 GB/s", "other work");
  expect_only(examined(53, 10), "slow_staging", "only 19%", "10.0 GB/s", "pinned buffers");
  describe_link("sys/devices/pci0000:3a", "current", "16.0", 16);
  expect_only(examined(26), "slow_upstream_link", "half the speed", "PCIe 4.0 x16",
              "straight to the CPU");
}

TEST_F(described_machine, on_the_wrong_numa_node) {
  cpus = "32-47";
  expect_only(examined(), "wrong_numa_node", "another NUMA node", "GPU is on node 0",
              "--cpunodebind=0");
  traits.numa_node = -1;
  EXPECT_TRUE(findings_in(examined()).empty());
}

TEST_F(described_machine, under_wsl_guesses_nothing) {
  std::filesystem::remove_all(root.path() / "sys");
  EXPECT_TRUE(holds(machine_verdict(examined()), "cannot be judged"));
  root.write("proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n");
  traits = {"A GPU", "0000:3B:00.0"};
  expect_only(examined(), "wsl", "WSL limits managed memory", "Windows", "hostlink::copy");
  const cli::json document = cli::json::parse(as_json(examined()));
  EXPECT_EQ(document.at("host").at("iommu"), "unknown");
  EXPECT_EQ(document.at("host").at("huge_pages"), "unknown");
  EXPECT_TRUE(document.at("gpus").at(0).at("link").at("under_load").is_null());
  EXPECT_TRUE(holds(as_table(examined()), "unknown under load"));
}

TEST_F(described_machine, in_a_container_with_2_cpus) {
  root.write("sys/fs/cgroup/cpu.max", "200000 100000\n");
  expect_only(examined(53, 9), "few_cpus", "Only 2 CPUs", "quota is 2 CPUs, of the 64",
              "container's CPU limit");
}

TEST_F(described_machine, with_no_huge_pages_or_an_iommu_between_peers) {
  root.write("sys/kernel/iommu_groups/1/type", "DMA-FQ\n");
  EXPECT_TRUE(findings_in(examined()).empty());
  traits.peers = {1};
  expect_only(examined(), "iommu_translates", "P2P", "DMA", "iommu=pt");
  traits.peers = {};
  root.write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
  expect_only(examined(), "no_huge_pages", "Huge pages are off", "never", "madvise");
}

TEST(info_command, measures_each_device) {
  const auto [status, out, err] = run_hostlink("info --json");
  ASSERT_EQ(status, 0) << err;
  const cli::json document = cli::json::parse(out);
  EXPECT_EQ(document.at("schema_version"), 1);
  EXPECT_EQ(document.at("emulated"), emulated());
  ASSERT_EQ(document.at("gpus").size(), device_count());
  EXPECT_GT(document.at("gpus").at(0).at("measured").at("upload_gb_per_s").at("hostlink"), 0);
  EXPECT_EQ(document.at("gpus").at(0).at("traits").at("paradigm"),
            to_string(traits_of(0).paradigm));
  expect_refusal(run_hostlink("info --device 99"), 1, "Device 99 does not exist");
}

TEST(info_command, with_no_gpu_reports_the_host_and_why) {
  const auto [status, out, err] = run_hostlink("info", "HOSTLINK_DEVICE= CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(out.starts_with("There is no GPU. Starting CUDA failed")) << out;
  EXPECT_TRUE(holds(out, "CPU budget"));
}

}  // namespace
}  // namespace hostlink::test
