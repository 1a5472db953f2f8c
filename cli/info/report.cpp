#include "info/report.hpp"

#include <array>

#include "info/verdict.hpp"

namespace hostlink::cli {
namespace {

using detail::size_text;
using detail::text;

struct named_trait {
  const char* name;
  bool device_traits::* flag;
};
constexpr auto trait_flags = std::to_array<named_trait>({
    {"managed_memory", &device_traits::managed_memory},
    {"direct_host_access", &device_traits::direct_host_access},
    {"host_atomics", &device_traits::host_atomics},
    {"host_mapping", &device_traits::host_mapping},
    {"host_registration", &device_traits::host_registration},
    {"read_only_registration", &device_traits::read_only_registration},
    {"gpudirect_rdma", &device_traits::gpudirect_rdma},
    {"gpudirect_storage", &device_traits::gpudirect_storage},
});

std::string fact(std::string_view name, std::string_view value) {
  return wrapped(text("  {:<16}", name), value);
}

std::string joined(const std::vector<int>& numbers, std::string_view if_none) {
  std::string list;
  for (const int each : numbers) list += text("{}{}", list.empty() ? "" : ", ", each);
  return list.empty() ? std::string(if_none) : list;
}

std::string link_or_unknown(const std::optional<link_state>& link) {
  return link ? link->text() : "unknown";
}

std::string host_section(const machine_facts& machine) {
  const host_description& host = machine.host;
  const char* tried = machine.pinning_failure ? "; pinning failed" : "; pinning works";
  return text("\nHost: {}{}\n", host.cpu, host.wsl ? ", under WSL" : "") +
         fact("CPU budget",
              text("{}: it may run on {}, with {}; {} worker{}", host.cpu_budget, host.allowed_cpus,
                   host.cpu_quota ? text("a quota of {:g}", *host.cpu_quota) : "no quota",
                   host.workers, host.workers == 1 ? "" : "s")) +
         fact("NUMA nodes", joined(host.nodes, "unknown")) + fact("Huge pages", host.huge_pages) +
         fact("IOMMU", host.iommu) +
         fact("Pinned memory", text("hostlink's limit is {}{}", size_text(host.pinned_limit),
                                    machine.gpus.empty() ? "" : tried));
}

std::string gpu_section(const gpu_facts& gpu) {
  const device_traits& traits = gpu.traits;
  std::array<std::string, 2> by_presence;
  for (const auto& [name, flag] : trait_flags) {
    std::string& list = by_presence.at(traits.*flag ? 1 : 0);
    list += text("{}{}", list.empty() ? "" : ", ", name);
  }
  std::string link = link_or_unknown(gpu.loaded.now) + " under load";
  if (gpu.idle.now && gpu.loaded.now &&
      gpu.idle.now->nominal_speed() < gpu.loaded.now->nominal_speed()) {
    link += text(". It drops to {} when idle, to save power.", gpu.idle.now->text());
  }
  std::string lines =
      text("\nGPU {}: {}{}\n", gpu.index, traits.name,
           traits.pci_bus_id.empty() ? "" : ", at " + traits.pci_bus_id) +
      fact("Link", link) +
      fact("Its ends allow", text("GPU: {}; slot: {}", link_or_unknown(gpu.idle.gpu_allows),
                                  link_or_unknown(gpu.idle.slot_allows))) +
      fact("NUMA node", traits.numa_node >= 0 ? std::to_string(traits.numa_node) : "unknown") +
      fact("Unified memory", to_string(traits.paradigm)) +
      fact("Copy engines", std::to_string(traits.copy_engines)) +
      fact("Peers", joined(traits.peers, "none")) + fact("Has", by_presence[1]);
  if (!by_presence[0].empty()) lines += fact("Lacks", by_presence[0]);
  for (const auto& [what, cause] : gpu.given_up) {
    lines += fact("Goes without", text("{}: {}", name_of(what), cause));
  }
  if (gpu.measured_bytes == 0) return lines;
  const auto row = [](std::string_view name, const copy_speeds& of) {
    return text("  {:<16}{:>11.1f}{:>16.1f}{:>20.1f}\n", name, of.pinned, of.pageable, of.hostlink);
  };
  return lines +
         text("  {:<16}{}{:>16}{:>20}\n", size_text(gpu.measured_bytes) + ", GB/s", "CUDA pinned",
              "CUDA pageable", "hostlink pageable") +
         row("Upload", gpu.upload) + row("Download", gpu.download);
}

json json_of(const std::optional<link_state>& link) {
  return link ? json{{"generation", link->generation}, {"width", link->width}} : json();
}

json json_of(const copy_speeds& of) {
  return {{"cuda_pinned", of.pinned}, {"cuda_pageable", of.pageable}, {"hostlink", of.hostlink}};
}

json json_of(const gpu_facts& gpu) {
  const device_traits& traits = gpu.traits;
  json described{{"paradigm", to_string(traits.paradigm)},
                 {"copy_engines", traits.copy_engines},
                 {"peers", traits.peers}};
  for (const auto& [name, flag] : trait_flags) described[name] = traits.*flag;
  json given_up = json::object();
  for (const auto& [what, cause] : gpu.given_up) given_up[std::string(name_of(what))] = cause;
  const json measured{{"bytes", gpu.measured_bytes},
                      {"upload_gb_per_s", json_of(gpu.upload)},
                      {"download_gb_per_s", json_of(gpu.download)}};
  return {{"index", gpu.index},
          {"name", traits.name},
          {"pci_bus_id", traits.pci_bus_id.empty() ? json() : json(traits.pci_bus_id)},
          {"numa_node", traits.numa_node >= 0 ? json(traits.numa_node) : json()},
          {"link",
           {{"idle", json_of(gpu.idle.now)},
            {"under_load", json_of(gpu.loaded.now)},
            {"gpu_allows", json_of(gpu.idle.gpu_allows)},
            {"slot_allows", json_of(gpu.idle.slot_allows)},
            {"upstream", json_of(gpu.loaded.upstream)}}},
          {"traits", described},
          {"given_up", given_up},
          {"measured", gpu.measured_bytes > 0 ? measured : json()}};
}

}  // namespace

std::string as_table(const machine_facts& machine) {
  std::string lines = wrapped("", machine_verdict(machine)) + findings_text(findings_in(machine)) +
                      host_section(machine);
  for (const gpu_facts& gpu : machine.gpus) lines += gpu_section(gpu);
  return lines;
}

std::string as_json(const machine_facts& machine) {
  const host_description& host = machine.host;
  json document = new_document("info");
  document["verdict"] = machine_verdict(machine);
  document["findings"] = json::array();
  for (const finding& each : findings_in(machine)) document["findings"].push_back(json_of(each));
  document["host"] = {{"cpu", host.cpu},
                      {"cpus", host.cpu_budget},
                      {"workers", host.workers},
                      {"huge_pages", host.huge_pages},
                      {"allowed_cpus", host.allowed_cpus},
                      {"cpu_quota", or_null(host.cpu_quota)},
                      {"numa_nodes", host.nodes},
                      {"iommu", host.iommu},
                      {"wsl", host.wsl},
                      {"pinned_limit", host.pinned_limit},
                      {"can_pin", machine.gpus.empty() ? json() : json(!machine.pinning_failure)}};
  document["emulated"] = machine.emulated;
  document["no_gpu"] = or_null(machine.no_gpu);
  document["gpus"] = json::array();
  for (const gpu_facts& gpu : machine.gpus) document["gpus"].push_back(json_of(gpu));
  return json_text(document);
}

}  // namespace hostlink::cli
