#include "model/hardware.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>

#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::model {
namespace {

using detail::lower_case;
using detail::text;

constexpr auto gpus = std::to_array<gpu>({
    {"V100", "pcie3", 900e9, 15.7e12},
    {"A100", "pcie4", 2000e9, 19.5e12},
    {"L40S", "pcie4", 864e9, 91.6e12},
    {"H100", "pcie5", 3350e9, 66.9e12},
    {"H200", "pcie5", 4800e9, 66.9e12},
    {"B200", "pcie5", 7700e9, 75e12},
    {"B300", "pcie6", 8000e9, 75e12},
    {"RTX 5090", "pcie5", 1792e9, 105e12},
    {"GH200", "c2c", 4000e9, 66.9e12},
    {"GB200", "c2c", 8000e9, 80e12},
});

link full_duplex(std::string name, double each_way) {
  return {std::move(name), {each_way, each_way, 2 * each_way}};
}

std::string without_separators(std::string_view name) {
  std::string squeezed = lower_case(detail::trimmed(name));
  std::erase_if(squeezed, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return squeezed;
}

}  // namespace

link pcie_link(int generation, int width) {
  // The first two generations spend 2 bits in 10 on their encoding.
  const std::string name = text("PCIe {}.0 x{}", generation, width);
  if (generation <= 2) return full_duplex(name, 250e6 * generation * width);
  const double transfers_per_second = 1e9 * (1 << generation);
  // Up to 5.0 a lane spends 2 bits in 130 on its encoding; from 6.0, 14 bytes of each 256-byte
  // flit.
  const double payload = generation <= 5 ? 128.0 / 130 : 242.0 / 256;
  return full_duplex(name, transfers_per_second * payload * width / 8);
}

link find_link(std::string_view name) {
  const std::string squeezed = without_separators(name);
  if (squeezed == "c2c" || squeezed == "nvlinkc2c") return full_duplex("NVLink-C2C", 450e9);
  std::string_view rest = squeezed;
  const auto skip = [&](std::string_view word) {
    if (rest.starts_with(word)) rest.remove_prefix(word.size());
  };
  for (const char* word : {"pci", "express", "e", "gen"}) skip(word);
  const int generation = rest.empty() ? 0 : rest.front() - '0';
  if (generation >= 3 && generation <= 7) {
    rest.remove_prefix(1);
    skip(".0");
    if (rest.empty()) return pcie_link(generation, 16);
    for (const int width : {1, 2, 4, 8, 12, 16, 32}) {
      if (rest == text("x{}", width) || rest == text("×{}", width))
        return pcie_link(generation, width);
    }
  }
  detail::refuse(
      text("\"{}\" is not a link. Write PCIe 3.0 to 7.0 with a width from x1 to x32, such "
           "as \"PCIe 4.0 x16\", or NVLink-C2C.",
           name));
}

std::span<const gpu> known_gpus() { return gpus; }

const gpu* match_gpu(std::string_view name) {
  // Whole words, so that a GH200 is not taken for an H200.
  std::string words = text(" {} ", lower_case(detail::trimmed(name)));
  std::ranges::replace_if(words, [](char c) { return c == '-' || c == '_'; }, ' ');
  const auto* found = std::ranges::find_if(gpus, [&](const gpu& each) {
    const std::string last_word = lower_case(each.name.substr(each.name.find(' ') + 1));
    return words.find(text(" {} ", last_word)) != std::string::npos ||
           words.find(text(" {} ", without_separators(each.name))) != std::string::npos;
  });
  return found != gpus.end() ? found : nullptr;
}

const gpu& find_gpu(std::string_view name) {
  if (const gpu* found = match_gpu(name)) return *found;
  std::string choices;
  for (const gpu& each : gpus) choices += text("{}{}", choices.empty() ? "" : ", ", each.name);
  detail::refuse(
      text("\"{}\" is not a GPU that hostlink knows. Choose among {}; or give a link, or "
           "measured figures.",
           name, choices));
}

}  // namespace hostlink::model
