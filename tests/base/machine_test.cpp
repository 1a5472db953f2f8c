#include "base/machine.hpp"

#include "base/numa.hpp"
#include "base/settings.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

int workers_on_64_cores(const scratch_folder& root) {
  return detail::default_workers(detail::cpu_budget(64, root.path()));
}

TEST(cpu_budget, follows_a_cgroup_v2_quota_on_a_large_host) {
  scratch_folder root;
  root.write("proc/self/cgroup", "0::/pods/one\n");
  root.write("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
  EXPECT_EQ(detail::cpu_budget(64, root.path()), 64);
  EXPECT_EQ(workers_on_64_cores(root), detail::tuning::max_default_workers);

  root.write("sys/fs/cgroup/pods/one/cpu.max", "450000 100000\n");
  EXPECT_EQ(workers_on_64_cores(root), 3);
  root.write("sys/fs/cgroup/pods/cpu.max", "200000 100000\n");
  EXPECT_EQ(detail::cpu_budget(64, root.path()), 2) << "an ancestor's quota binds too";
  EXPECT_EQ(workers_on_64_cores(root), 1);
  root.write("sys/fs/cgroup/cpu.max", "25000 100000\n");
  EXPECT_EQ(workers_on_64_cores(root), 1);
}

TEST(cpu_budget, is_shared_among_ranks_once) {
  scratch_folder root;
  EXPECT_EQ(detail::cpu_share(64, 64, 8, root.path()), 8);
  EXPECT_EQ(detail::cpu_share(8, 64, 8, root.path()), 8) << "the launcher has bound each rank";
  EXPECT_EQ(detail::cpu_share(32, 64, 8, root.path()), 8) << "four ranks are bound to each node";
  EXPECT_EQ(detail::cpu_share(4, 64, 1, root.path()), 4);
  EXPECT_EQ(detail::cpu_share(64, 1, 2, root.path()), 32) << "OpenMP has bound the launcher";
  EXPECT_EQ(detail::cpu_share(2, 2, 8, root.path()), 1);
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "1600000 100000\n");
  EXPECT_EQ(detail::cpu_share(8, 64, 8, root.path()), 2) << "all ranks are under one quota";
}

TEST(cpu_budget, follows_a_cgroup_v1_quota_mounted_at_the_top) {
  scratch_folder root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(detail::cpu_budget(64, root.path()), 64);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(detail::cpu_budget(64, root.path()), 2);
  EXPECT_EQ(detail::cpu_budget(1, root.path()), 1) << "the affinity is tighter";
}

TEST(memory_budget, reads_the_tightest_cgroup_limit) {
  scratch_folder root;
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(detail::cgroup_memory_limit(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/a/memory.max", "1073741824\n");
  EXPECT_EQ(detail::cgroup_memory_limit(root.path()), GiB);
}

TEST(numa, finds_the_allowed_cpus_on_a_devices_node) {
  scratch_folder root;
  root.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
  root.write("sys/devices/system/node/node1/cpulist", "8-15,24\n");
  EXPECT_EQ(detail::node_of_pci_device("0000:3B:00.0", root.path()), 1);
  EXPECT_EQ(detail::node_of_pci_device("0000:3C:00.0", root.path()), detail::no_node);

  const cpu_set_t allowed = detail::parse_cpu_list("0-9,24");
  const cpu_set_t on_node = detail::parse_cpu_list("8,9,24");
  const cpu_set_t enough = detail::cpus_near(1, allowed, 3, root.path());
  const cpu_set_t too_few = detail::cpus_near(1, allowed, 4, root.path());
  EXPECT_EQ(CPU_COUNT(&enough), 3);
  EXPECT_TRUE(CPU_EQUAL(&enough, &on_node));
  EXPECT_TRUE(CPU_EQUAL(&too_few, &allowed));
}

}  // namespace
}  // namespace hostlink::test
