#include "host_description.hpp"

#include <algorithm>
#include <fstream>

#include "base/parse.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace hostlink::cli {
namespace {

namespace fs = std::filesystem;

std::string cpu_name(const fs::path& root) {
  std::ifstream cpuinfo(root / "proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) {
      return std::string(detail::trimmed(std::string_view(line).substr(line.find(':') + 1)));
    }
  }
  return "unknown";
}

std::string huge_page_mode(const fs::path& root) {
  const std::string modes = detail::first_line(root / "sys/kernel/mm/transparent_hugepage/enabled");
  const auto open = modes.find('[');
  return open == std::string::npos ? "unknown" : modes.substr(open + 1, modes.find(']') - open - 1);
}

std::string iommu_mode(const fs::path& root) {
  std::error_code absent;
  const fs::directory_iterator groups(root / "sys/kernel/iommu_groups", absent);
  std::string mode = absent ? "unknown" : "off";
  for (const auto& group : groups) {
    const std::string type = detail::first_line(group.path() / "type");
    if (type.starts_with("DMA")) return "translating";
    if (mode != "passthrough") mode = type == "identity" ? "passthrough" : "unknown";
  }
  return mode;
}

std::vector<int> nodes_of(const cpu_set_t& allowed, const fs::path& root) {
  std::vector<int> nodes;
  std::error_code absent;
  for (const auto& each : fs::directory_iterator(root / "sys/devices/system/node", absent)) {
    const std::string name = each.path().filename();
    const auto number =
        name.starts_with("node") ? detail::parse_integer(name.substr(4)) : std::nullopt;
    cpu_set_t there = detail::parse_cpu_list(detail::first_line(each.path() / "cpulist"));
    CPU_AND(&there, &there, &allowed);
    if (number && CPU_COUNT(&there) > 0) nodes.push_back(static_cast<int>(*number));
  }
  std::ranges::sort(nodes);
  return nodes;
}

}  // namespace

host_description describe_host(const fs::path& root, const cpu_set_t& allowed) {
  const std::string release =
      detail::lower_case(detail::first_line(root / "proc/sys/kernel/osrelease"));
  return {.cpu = cpu_name(root),
          .allowed_cpus = CPU_COUNT(&allowed),
          .cpu_quota = detail::cgroup_cpu_quota(root),
          .cpu_budget = detail::cpu_budget(CPU_COUNT(&allowed), root),
          .workers = detail::settings::get().threads(),
          .nodes = nodes_of(allowed, root),
          .huge_pages = huge_page_mode(root),
          .iommu = iommu_mode(root),
          .wsl = release.find("microsoft") != std::string::npos,
          .pinned_limit = detail::settings::get().pinned_limit()};
}

}  // namespace hostlink::cli
