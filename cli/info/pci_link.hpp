// A GPU's PCIe link. `root` stands for `/`, so that tests can describe a machine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hostlink::cli {

struct link_state {
  int generation = 0;
  int width = 0;

  /// Bytes a second, each way, before the cost of packets.
  [[nodiscard]] double nominal_speed() const;
  /// Such as "PCIe 4.0 x16".
  [[nodiscard]] std::string text() const;
};

/// The link as it is at this moment, and what its ends allow. What cannot be read is empty.
struct link_reading {
  std::optional<link_state> now;
  std::optional<link_state> gpu_allows;
  std::optional<link_state> slot_allows;
  /// The slowest of the links further on, where the GPU is behind a switch.
  std::optional<link_state> upstream;
};

link_reading read_link(std::string_view bus_id, const std::filesystem::path& root);
/// The same from NVML, for where sysfs does not show the GPU.
link_reading read_link_by_nvml(const std::string& bus_id);

/// The best that both ends allow, for the first NVIDIA GPU on the bus.
std::optional<link_state> first_gpu_link(const std::filesystem::path& root);

}  // namespace hostlink::cli
