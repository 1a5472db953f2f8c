#include "info/pci_link.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/machine.hpp"
#include "base/parse.hpp"
#include "base/text.hpp"
#include "model/hardware.hpp"

namespace hostlink::cli {
namespace {

namespace fs = std::filesystem;

std::optional<link_state> checked_link(long long generation, long long width) {
  if (generation < 1 || generation > 7 || width < 1 || width > 32) return std::nullopt;
  return link_state{static_cast<int>(generation), static_cast<int>(width)};
}

/// `which` is "current" or "max".
std::optional<link_state> link_at(const fs::path& device, const std::string& which) {
  // Such as "16.0 GT/s PCIe", or "16 GT/s" on an older kernel.
  constexpr std::array rates{2, 5, 8, 16, 32, 64, 128};
  const std::string speed = detail::first_line(device / (which + "_link_speed"));
  const auto rate = detail::parse_integer(speed.substr(0, speed.find_first_of(". ")));
  return checked_link(
      std::ranges::find(rates, rate.value_or(0)) - rates.begin() + 1,
      detail::parse_integer(detail::first_line(device / (which + "_link_width"))).value_or(0));
}

}  // namespace

double link_state::nominal_speed() const {
  return model::pcie_link(generation, width).speed.upload;
}

std::string link_state::text() const { return model::pcie_link(generation, width).name; }

link_reading read_link(std::string_view bus_id, const fs::path& root) {
  std::error_code absent;
  const fs::path device =
      canonical(root / "sys/bus/pci/devices" / detail::lower_case(bus_id), absent);
  if (absent || bus_id.empty()) return {};
  link_reading reading{
      link_at(device, "current"), link_at(device, "max"), link_at(device.parent_path(), "max"), {}};
  // The port above the GPU is its own link's other end.
  for (fs::path port = device.parent_path().parent_path(); port.has_relative_path();
       port = port.parent_path()) {
    const std::optional hop = link_at(port, "current");
    if (hop && (!reading.upstream || hop->nominal_speed() < reading.upstream->nominal_speed()))
      reading.upstream = hop;
  }
  return reading;
}

link_reading read_link_by_nvml(const std::string& bus_id) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto call = []<class... Arguments>(const char* name, Arguments... arguments) {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(
        library != nullptr ? dlsym(library, name) : nullptr);
    return function != nullptr && function(arguments...) == 0;
  };
  static const bool started = call("nvmlInit_v2");
  void* device = nullptr;
  if (!started || !call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &device)) return {};
  const auto number = [&](const char* name) {
    unsigned value = 0;
    return call(name, device, &value) ? value : 0;
  };
  return {.now = checked_link(number("nvmlDeviceGetCurrPcieLinkGeneration"),
                              number("nvmlDeviceGetCurrPcieLinkWidth")),
          .gpu_allows = checked_link(number("nvmlDeviceGetGpuMaxPcieLinkGeneration"),
                                     number("nvmlDeviceGetMaxPcieLinkWidth")),
          .slot_allows = {},
          .upstream = {}};
}

std::optional<link_state> first_gpu_link(const fs::path& root) {
  std::error_code absent;
  const std::set<fs::path> devices(fs::directory_iterator(root / "sys/bus/pci/devices", absent),
                                   {});
  for (const fs::path& each : devices) {
    if (detail::first_line(each / "vendor") != "0x10de" ||
        !detail::first_line(each / "class").starts_with("0x03"))
      continue;
    const link_reading link = read_link(each.filename().native(), root);
    if (!link.gpu_allows) return std::nullopt;
    const link_state slot = link.slot_allows.value_or(*link.gpu_allows);
    return link_state{std::min(link.gpu_allows->generation, slot.generation),
                      std::min(link.gpu_allows->width, slot.width)};
  }
  return std::nullopt;
}

}  // namespace hostlink::cli
