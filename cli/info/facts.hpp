#pragma once

#include <hostlink/device.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/capability.hpp"
#include "host_description.hpp"
#include "info/pci_link.hpp"

namespace hostlink::cli {

/// In GB/s.
struct copy_speeds {
  double pinned = 0;
  double pageable = 0;  ///< By plain CUDA.
  double hostlink = 0;  ///< From pageable memory.
};

struct gpu_facts {
  int index = 0;
  device_traits traits;
  link_reading idle = {};
  /// An idle link may drop its generation, so only this one says what it can do.
  link_reading loaded = {};
  std::size_t measured_bytes = 0;  ///< 0 if nothing was measured.
  copy_speeds upload = {};
  copy_speeds download = {};
  /// Why nothing was measured.
  std::optional<std::string> failure = std::nullopt;
  /// What hostlink goes without on it, and why.
  std::map<detail::capability, std::string> given_up = {};
};

struct machine_facts {
  host_description host;
  std::vector<gpu_facts> gpus = {};
  bool emulated = false;
  /// Why there is no GPU.
  std::optional<std::string> no_gpu = std::nullopt;
  /// Why hostlink could not pin a little memory.
  std::optional<std::string> pinning_failure = std::nullopt;
};

/// Reads the machine, and measures one GPU or all.
machine_facts examine_machine(std::optional<int> device);

}  // namespace hostlink::cli
