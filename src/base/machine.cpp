#include "base/machine.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

#include "base/openmp.hpp"
#include "base/parse.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

/// This process's cgroup folders for `controller`, in both hierarchies, with their ancestors. A
/// container often mounts its own cgroup as the top, which the ancestors cover.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream membership(root / "proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    fs::path folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const auto& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

/// The numbers in a file that has a name and a number on each line.
std::map<std::string, std::size_t> numbers_in(const fs::path& file) {
  std::ifstream lines(file);
  std::map<std::string, std::size_t> numbers;
  for (std::string name, unit; lines >> name >> numbers[name];) std::getline(lines, unit);
  return numbers;
}

/// What a cgroup's limit leaves. Files in the page cache make room when it is needed.
std::optional<std::size_t> room_in_cgroup(const fs::path& folder) {
  for (const auto& [limit_file, use_file, prefix] :
       {std::array{"memory.max", "memory.current", ""},
        std::array{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
    const auto limit = parse_integer(first_line(folder / limit_file));
    if (!limit || *limit <= 0) continue;
    auto stat = numbers_in(folder / "memory.stat");
    const auto cached = static_cast<std::int64_t>(stat[std::string(prefix) + "active_file"] +
                                                  stat[std::string(prefix) + "inactive_file"]);
    const std::int64_t used = parse_integer(first_line(folder / use_file)).value_or(0) - cached;
    return *limit - std::clamp<std::int64_t>(used, 0, *limit);
  }
  return std::nullopt;
}

template <class T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

}  // namespace

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

cpu_set_t allowed_cpus() {
  cpu_set_t cpus;
  // The main thread's mask, since the calling thread may have been bound to one core.
  if (sched_getaffinity(getpid(), sizeof cpus, &cpus) != 0) {
    return parse_cpu_list(first_line("/sys/devices/system/cpu/online"));
  }
  return before_openmp_binding(cpus);
}

cpu_set_t parse_cpu_list(std::string_view list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  std::istringstream ranges{std::string(list)};
  for (std::string range; std::getline(ranges, range, ',');) {
    const auto dash = range.find('-');
    const auto first = parse_integer(range.substr(0, dash));
    const auto last = dash == std::string::npos ? first : parse_integer(range.substr(dash + 1));
    if (!first || !last) continue;
    for (auto cpu = *first; cpu <= *last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const auto& folder : cgroup_folders(root, "cpu")) {
    std::string setting = first_line(folder / "cpu.max");
    if (setting.empty()) {
      setting =
          first_line(folder / "cpu.cfs_quota_us") + " " + first_line(folder / "cpu.cfs_period_us");
    }
    double quota = 0;
    double period = 0;
    std::istringstream(setting) >> quota >> period;
    if (quota > 0 && period > 0) tighten(tightest, quota / period);
  }
  return tightest;
}

std::optional<std::size_t> cgroup_memory_limit(const fs::path& root) {
  std::optional<std::size_t> tightest;
  for (const auto& folder : cgroup_folders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      const auto limit = parse_integer(first_line(folder / file));
      if (limit && *limit > 0) tighten(tightest, static_cast<std::size_t>(*limit));
    }
  }
  return tightest;
}

int cpu_budget(int allowed, const fs::path& root) {
  // Rounded down: a thread beyond the quota gets the whole group throttled.
  const double budget = std::min<double>(allowed, cgroup_cpu_quota(root).value_or(allowed));
  return std::max(1, static_cast<int>(budget));
}

int cpu_budget() {
  const cpu_set_t cpus = allowed_cpus();
  return cpu_budget(CPU_COUNT(&cpus), "/");
}

int cpu_share(int own, int of_launcher, int ranks, const fs::path& root) {
  return std::clamp(cpu_budget(std::max(own, of_launcher), root) / ranks, 1, own);
}

int cpu_share(int ranks) {
  const cpu_set_t own = allowed_cpus();
  cpu_set_t of_launcher = own;
  sched_getaffinity(getppid(), sizeof of_launcher, &of_launcher);
  return cpu_share(CPU_COUNT(&own), CPU_COUNT(&of_launcher), ranks, "/");
}

std::size_t memory_budget() {
  const auto physical = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(physical, cgroup_memory_limit().value_or(physical));
}

std::size_t available_memory(const fs::path& root, with_swap swap) {
  auto kib = numbers_in(root / "proc/meminfo");
  if (swap == with_swap::no) kib.erase("SwapFree:");
  std::size_t spare =
      kib.contains("MemAvailable:") ? (kib["MemAvailable:"] + kib["SwapFree:"]) * 1024 : SIZE_MAX;
  for (const auto& folder : cgroup_folders(root, "memory")) {
    spare = std::min(spare, room_in_cgroup(folder).value_or(spare));
  }
  rlimit address_space{};
  if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
    std::size_t pages = 0;
    std::istringstream(first_line(root / "proc/self/statm")) >> pages;
    const std::size_t mapped = pages * sysconf(_SC_PAGESIZE);
    spare = std::min(spare, std::max<std::size_t>(address_space.rlim_cur, mapped) - mapped);
  }
  return spare;
}

}  // namespace hostlink::detail
