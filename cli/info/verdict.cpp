#include "info/verdict.hpp"

#include <algorithm>

#include "base/tuning.hpp"

namespace hostlink::cli {
namespace {

using detail::text;
using finding_list = std::vector<finding>;

std::string share_text(double share) {
  if (share > 0.49 && share < 0.51) return "half the speed";
  if (share > 0.24 && share < 0.26) return "a quarter of the speed";
  return text("{:.0f}% of the speed", 100 * share);
}

std::string link_evidence(const link_reading& link) {
  const auto shown = [](const std::optional<link_state>& each) {
    return each ? each->text() : "unknown";
  };
  return text("Under load the link is {}. The most that the GPU allows is {}, and the slot {}.",
              shown(link.now), shown(link.gpu_allows), shown(link.slot_allows));
}

void judge_link(const gpu_facts& gpu, finding_list& found) {
  const link_reading& link = gpu.loaded;
  if (!link.now || !link.gpu_allows) return;
  const link_state now = *link.now;
  const link_state own = *link.gpu_allows;
  if (now.width < own.width) {
    const int slot = link.slot_allows ? link.slot_allows->width : 0;
    const bool slots_fault = slot == now.width;
    std::string cause = slots_fault ? text("an x{} card in an x{} slot", own.width, slot)
                                    : text("x{} in an x{} slot", now.width, slot);
    if (slot == 0) cause = text("x{} on an x{} card", now.width, own.width);
    found.push_back({"narrow_link",
                     text("GPU {}: {}: {}.", gpu.index, cause,
                          share_text(static_cast<double>(now.width) / own.width)),
                     link_evidence(link),
                     slots_fault ? text("Move the card to a slot that is wired x{}.", own.width)
                                 : "Reseat the card and any riser. See whether the slot shares its "
                                   "lanes with another, or the firmware splits them."});
  }
  if (now.generation < own.generation) {
    const bool slots_fault = link.slot_allows && link.slot_allows->generation == now.generation;
    const double share =
        now.nominal_speed() / link_state{own.generation, now.width}.nominal_speed();
    found.push_back(
        {"low_generation",
         text("GPU {}: PCIe {}.0 under load, on a card for {}.0: {}.", gpu.index, now.generation,
              own.generation, share_text(share)),
         link_evidence(link),
         slots_fault
             ? "The slot allows no more. Use a newer one, if the board has one."
             : "Check the slot's generation in the firmware's settings, and any riser or cable."});
  }
  if (link.upstream && link.upstream->nominal_speed() < now.nominal_speed()) {
    found.push_back({"slow_upstream_link",
                     text("GPU {}: a slower link between its switch and the CPU: {}.", gpu.index,
                          share_text(link.upstream->nominal_speed() / now.nominal_speed())),
                     text("The GPU's own link is {}, and the one further on {}.", now.text(),
                          link.upstream->text()),
                     "Move the card, or its switch, to a slot that goes straight to the CPU."});
  }
}

void judge_speed(const gpu_facts& gpu, const host_description& host, finding_list& found) {
  namespace tuning = detail::tuning;
  if (gpu.failure) {
    found.push_back(
        {"not_measured", text("GPU {} could not be measured.", gpu.index), *gpu.failure,
         "Free some of its memory, or stop what has it in exclusive use, and run this again."});
  }
  if (gpu.measured_bytes == 0) return;
  const double slower = std::min(gpu.upload.pinned, gpu.download.pinned);
  if (const link_reading& link = gpu.loaded; link.now) {
    const double nominal =
        std::min(link.now->nominal_speed(), link.upstream.value_or(*link.now).nominal_speed()) /
        1e9;
    if (slower < tuning::healthy_share_of_link * nominal) {
      found.push_back(
          {"slow_link",
           text("GPU {}: pinned copies reach only {:.0f}% of the link.", gpu.index,
                100 * slower / nominal),
           text("They ran at {:.1f} GB/s up and {:.1f} down, over a link of nominally {:.1f}.",
                gpu.upload.pinned, gpu.download.pinned, nominal),
           "Stop other work on this GPU and on those that share its switch, and see that every "
           "memory channel is filled."});
    }
  }
  const double share = std::min(gpu.upload.hostlink / gpu.upload.pinned,
                                gpu.download.hostlink / gpu.download.pinned);
  if (share < tuning::healthy_share_of_link && host.cpu_budget >= tuning::enough_cpus) {
    found.push_back(
        {"slow_staging",
         text("GPU {}: hostlink's pageable copies reach only {:.0f}% of the pinned speed.",
              gpu.index, 100 * share),
         text("They ran at {:.1f} GB/s up and {:.1f} down, with {} workers.", gpu.upload.hostlink,
              gpu.download.hostlink, host.workers),
         "Other work may be taking the CPUs or the memory's bandwidth. Stop it, leave "
         "HOSTLINK_THREADS unset, or use pinned buffers."});
  }
}

// Going without the batch call costs microseconds, and so is no finding.
void judge_driver(const gpu_facts& gpu, finding_list& found) {
  using enum detail::capability;
  if (gpu.given_up.contains(kernels)) {
    found.push_back(
        {"no_kernels",
         text("GPU {}: no kernels, so stashes are raw, and scattered copies slower.", gpu.index),
         gpu.given_up.at(kernels),
         "Update the driver, or build hostlink with a toolkit that supports this GPU "
         "and is no newer than the driver."});
  }
  if (gpu.given_up.contains(stream_memory_operations)) {
    found.push_back(
        {"no_stream_memory_operations",
         text("GPU {}: no stream memory operations, so pageable copies are slower.", gpu.index),
         gpu.given_up.at(stream_memory_operations),
         "Update the driver, or keep the data in pinned buffers."});
  }
  if (gpu.given_up.contains(virtual_memory)) {
    found.push_back(
        {"no_virtual_memory",
         text("GPU {}: no virtual memory, so parked tensors cannot keep their addresses.",
              gpu.index),
         gpu.given_up.at(virtual_memory), "Capture CUDA graphs again after each resume."});
  }
}

void judge_placement(const gpu_facts& gpu, const host_description& host, finding_list& found) {
  const int node = gpu.traits.numa_node;
  if (node >= 0 && !host.nodes.empty() && std::ranges::count(host.nodes, node) == 0) {
    found.push_back(
        {"wrong_numa_node",
         text("GPU {}: this process runs on another NUMA node, so copies cross between sockets.",
              gpu.index),
         text("The GPU is on node {}, where the process may use no CPU. Its first is on node {}.",
              node, host.nodes.front()),
         text("Start the program with numactl --cpunodebind={0} --preferred={0}, or give its "
              "container CPUs of node {0}.",
              node)});
  }
  if (gpu.traits.paradigm == unified_memory::limited && !host.wsl) {
    found.push_back({"limited_unified_memory",
                     text("GPU {}: managed memory is limited.", gpu.index),
                     "The GPU has no concurrent managed access, so hints change nothing, and the "
                     "host must not touch managed memory while a kernel runs.",
                     "Use device memory and hostlink::copy in its place."});
  }
}

void judge_host(const machine_facts& machine, finding_list& found) {
  const host_description& host = machine.host;
  if (host.cpu_budget < detail::tuning::enough_cpus) {
    const bool by_quota = host.cpu_quota && *host.cpu_quota < host.allowed_cpus;
    std::string evidence =
        by_quota ? text("The cgroup's quota is {:g} CPUs, of the {} that the process may run on.",
                        *host.cpu_quota, host.allowed_cpus)
                 : text("The process may run on {}.", host.allowed_cpus);
    const auto measured = std::ranges::find_if(
        machine.gpus, [](const gpu_facts& each) { return each.measured_bytes > 0; });
    if (measured != machine.gpus.end()) {
      evidence +=
          text(" hostlink uploaded {:.1f} GB/s from pageable memory, and {:.1f} from pinned.",
               measured->upload.hostlink, measured->upload.pinned);
    }
    // A slow link needs fewer.
    if (measured == machine.gpus.end() ||
        measured->upload.hostlink <
            detail::tuning::reached_share_of_link * measured->upload.pinned) {
      found.push_back({"few_cpus",
                       text("Only {} CPU{}: pageable copies may not fill the link.",
                            host.cpu_budget, host.cpu_budget == 1 ? "" : "s"),
                       evidence,
                       text("{} {} or more, or keep the data in pinned buffers, which need none.",
                            by_quota ? "Raise the container's CPU limit to" : "Give it",
                            detail::tuning::enough_cpus)});
    }
  }
  if (host.wsl) {
    found.push_back({"wsl", "WSL limits managed memory, and how much can be pinned.",
                     "The kernel is Microsoft's, so the GPU is reached through Windows.",
                     "Use device memory and hostlink::copy, which needs little pinned memory, in "
                     "place of managed memory and large pinned buffers."});
  }
  if (host.huge_pages == "never") {
    found.push_back({"no_huge_pages",
                     "Huge pages are off: pinning, and downloads into new arrays, are slower.",
                     "The transparent huge page mode is never.",
                     "Write madvise to /sys/kernel/mm/transparent_hugepage/enabled."});
  }
  const bool has_peers = std::ranges::any_of(
      machine.gpus, [](const gpu_facts& each) { return !each.traits.peers.empty(); });
  if (host.iommu == "translating" && has_peers) {
    found.push_back({"iommu_translates",
                     "The IOMMU translates addresses, which can slow or break P2P over PCIe.",
                     "An IOMMU group has the type DMA, and the GPUs are peers.",
                     "Boot with iommu=pt."});
  }
  if (machine.pinning_failure) {
    found.push_back({"cannot_pin", "hostlink could not pin 16 MiB.", *machine.pinning_failure,
                     "Raise HOSTLINK_PINNED_LIMIT, or the container's limit on memory."});
  }
}

}  // namespace

std::vector<finding> findings_in(const machine_facts& machine) {
  finding_list found;
  if (machine.emulated) return found;
  for (const gpu_facts& gpu : machine.gpus) {
    judge_link(gpu, found);
    judge_driver(gpu, found);
    judge_speed(gpu, machine.host, found);
    judge_placement(gpu, machine.host, found);
  }
  judge_host(machine, found);
  return found;
}

std::string machine_verdict(const machine_facts& machine) {
  if (machine.no_gpu) return "There is no GPU. " + *machine.no_gpu;
  if (machine.emulated) return "This is the emulated device: its times say nothing about any GPU.";
  const finding_list found = findings_in(machine);
  if (found.size() == 1) return found.front().summary;
  if (!found.empty())
    return text("{} There {} more.", found.front().summary,
                found.size() == 2 ? "is one" : text("are {}", found.size() - 1));
  const bool judged = std::ranges::all_of(machine.gpus, [](const gpu_facts& each) {
    return each.loaded.now && each.loaded.gpu_allows;
  });
  return judged ? "Healthy: copies run at the speed that this hardware allows."
                : "Nothing was found wrong, but a link's state is unknown, so its speed cannot be "
                  "judged.";
}

}  // namespace hostlink::cli
