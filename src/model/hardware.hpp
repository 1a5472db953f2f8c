// Nominal figures of links and GPUs. docs/plan.md gives the source of each.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "model/overlap.hpp"

namespace hostlink::model {

struct link {
  std::string name;
  link_speed speed;
};

link pcie_link(int generation, int width);

/// A link as people type it, such as "PCIe 4.0 x16", "gen5x8", "pcie3" or "NVLink-C2C". The width
/// defaults to 16. Throws, naming the choices.
link find_link(std::string_view name);

struct gpu {
  std::string_view name;
  std::string_view link;
  double memory_bytes_per_second;
  double float32_per_second;
};

std::span<const gpu> known_gpus();

/// A GPU as people type it, such as "h100", "RTX-5090" or "NVIDIA A100-SXM4-80GB"; null if unknown.
const gpu* match_gpu(std::string_view name);
/// As `match_gpu`, but throws, naming the choices.
const gpu& find_gpu(std::string_view name);

}  // namespace hostlink::model
