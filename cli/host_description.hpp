#pragma once

#include <sched.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/machine.hpp"

namespace hostlink::cli {

/// What about the host decides the speed of a copy. What cannot be read is "unknown", or empty.
struct host_description {
  std::string cpu;
  int allowed_cpus = 0;
  std::optional<double> cpu_quota;
  int cpu_budget = 0;
  int workers = 0;
  /// The NUMA nodes that have CPUs which the process may use.
  std::vector<int> nodes;
  std::string huge_pages;  ///< The transparent huge page mode.
  std::string iommu;       ///< "off", "passthrough" or "translating".
  bool wsl = false;
  std::size_t pinned_limit = 0;
};

/// `root` stands for `/`, so that tests can describe a machine.
host_description describe_host(const std::filesystem::path& root = "/",
                               const cpu_set_t& allowed = detail::allowed_cpus());

}  // namespace hostlink::cli
