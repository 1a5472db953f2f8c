// What the operating system lets this process use, read from sysfs, procfs and cgroups.
#pragma once

#include <sched.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hostlink::detail {

/// The first line of a small system file; empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);

/// The CPUs that the process may run on, whatever OpenMP has bound its main thread to.
cpu_set_t allowed_cpus();

/// The CPUs in a kernel list such as "0-3,8".
cpu_set_t parse_cpu_list(std::string_view list);

/// The tightest CPU quota on this process's cgroup and its ancestors, in CPUs.
/// `root` stands for `/`, here and below, so that tests can describe a machine.
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root = "/");

/// The tightest memory limit on this process's cgroup and its ancestors.
std::optional<std::size_t> cgroup_memory_limit(const std::filesystem::path& root = "/");

/// How many threads can run at once: `allowed` CPUs, or fewer under a cgroup quota. At least 1.
int cpu_budget(int allowed, const std::filesystem::path& root);
int cpu_budget();

/// A rank's part of the budget of a launcher that has `of_launcher` CPUs and starts `ranks` on this
/// machine. A launcher that gave the rank `own` CPUs of those has made the division already.
int cpu_share(int own, int of_launcher, int ranks, const std::filesystem::path& root);
int cpu_share(int ranks);

/// Physical memory, or less under a cgroup limit.
std::size_t memory_budget();

enum class with_swap { no, yes };

/// The most that new memory can take now: what is available, within what the limits of the cgroups
/// and of the address space leave.
std::size_t available_memory(const std::filesystem::path& root = "/",
                             with_swap swap = with_swap::yes);

}  // namespace hostlink::detail
