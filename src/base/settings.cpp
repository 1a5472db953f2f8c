#include "base/settings.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <string>

#include "base/machine.hpp"
#include "base/parse.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"

namespace hostlink::detail {
namespace {

constexpr int max_threads = 256;
constexpr int max_emulated_devices = 16;

/// Empty counts as unset, as shells and container files produce it.
std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  return trimmed(value != nullptr ? value : "");
}

int checked_threads(std::string_view name, std::string_view value) {
  const auto threads = parse_integer(value);
  if (!threads || *threads < 1 || *threads > max_threads) {
    refuse(
        text("{} is \"{}\", but must be a whole number from 1 to {}.", name, value, max_threads));
  }
  return static_cast<int>(*threads);
}

int initial_cpus() {
  // The launcher's variable, so a malformed one is not hostlink's to refuse.
  const auto ranks = parse_integer(variable("LOCAL_WORLD_SIZE")).value_or(1);
  return cpu_share(static_cast<int>(std::clamp<std::int64_t>(ranks, 1, INT_MAX)));
}

int initial_threads(int cpus) {
  const auto value = variable("HOSTLINK_THREADS");
  return value.empty() ? default_workers(cpus) : checked_threads("HOSTLINK_THREADS", value);
}

std::size_t initial_pinned_limit() {
  const auto value = variable("HOSTLINK_PINNED_LIMIT");
  return value.empty() ? memory_budget() / 2 : parse_size(value, "HOSTLINK_PINNED_LIMIT");
}

std::optional<bool> parse_switch(std::string_view value) {
  const std::string word = lower_case(trimmed(value));
  if (word == "off" || word == "0" || word == "false" || word == "no") return false;
  if (word == "on" || word == "1" || word == "true" || word == "yes") return true;
  return std::nullopt;
}

bool initial_kernels() {
  const auto value = variable("HOSTLINK_KERNELS");
  if (const auto on = value.empty() ? true : parse_switch(value)) return *on;
  refuse(text("HOSTLINK_KERNELS is \"{}\", but must be on or off.", value));
}

storage_mode initial_storage_mode() {
  constexpr const char* name = "HOSTLINK_GPUDIRECT_STORAGE";
  return variable(name).empty() ? storage_mode::automatic
                                : parse_storage_mode(variable(name), name);
}

std::vector<capability> initial_turned_off() {
  const auto value = variable("HOSTLINK_WITHOUT");
  const std::string list = lower_case(value);
  std::vector<capability> named;
  for (const std::string_view each : split(list, ',')) {
    if (trimmed(each).empty()) continue;
    const auto* found = std::ranges::find(all_capabilities, trimmed(each), name_of);
    if (found == all_capabilities.end()) {
      refuse(
          text("HOSTLINK_WITHOUT is \"{}\", but must list, between commas, some of kernels, "
               "stream_memory_operations, batch_copy and virtual_memory.",
               value));
    }
    named.push_back(*found);
  }
  return named;
}

/// A count, or profiles between commas. Empty if it is neither.
std::vector<emulated_profile> parse_machine(std::string_view list) {
  constexpr std::array<std::string_view, 5> names{"wsl", "pcie", "hmm", "grace", "nvlink"};
  if (const auto count = parse_integer(list)) {
    return {static_cast<std::size_t>(std::clamp(*count, 0LL, max_emulated_devices + 1LL)),
            emulated_profile::pcie};
  }
  std::vector<emulated_profile> machine;
  for (const std::string_view each : split(list, ',')) {
    const auto* found = std::ranges::find(names, trimmed(each));
    if (found == names.end()) return {};
    machine.push_back(static_cast<emulated_profile>(found - names.begin()));
  }
  return machine;
}

std::vector<emulated_profile> initial_emulated_devices() {
  const auto value = variable("HOSTLINK_DEVICE");
  const std::string name = lower_case(value);
  if (name.empty() || name == "cuda") return {};
  if (name == "emulated") return {emulated_profile::pcie};
  constexpr std::string_view prefix = "emulated:";
  if (name.starts_with(prefix)) {
    auto machine = parse_machine(std::string_view(name).substr(prefix.size()));
    if (!machine.empty() && machine.size() <= max_emulated_devices) return machine;
  }
  refuse(
      text("HOSTLINK_DEVICE is \"{}\", but must be cuda, emulated, emulated:N for 1 to {} devices, "
           "or a list such as emulated:grace,wsl of wsl, pcie, hmm, grace and nvlink. To choose a "
           "GPU, set CUDA_VISIBLE_DEVICES.",
           value, max_emulated_devices));
}

}  // namespace

int default_workers(int cpu_budget) {
  return std::clamp(cpu_budget - 1, 1, tuning::max_default_workers);
}

settings::settings()
    : cpus_(initial_cpus()),
      threads_(initial_threads(cpus_)),
      pinned_limit_(initial_pinned_limit()),
      kernels_(initial_kernels()),
      gpudirect_storage_(initial_storage_mode()),
      turned_off_(initial_turned_off()),
      emulated_devices_(initial_emulated_devices()) {}

settings& settings::get() {
  static auto* const instance = new settings;
  return *instance;
}

void settings::apply(const config& changes) {
  if (changes.threads) threads_ = checked_threads("threads", std::to_string(*changes.threads));
  if (changes.pinned_limit) pinned_limit_ = *changes.pinned_limit;
  if (changes.kernels) kernels_ = *changes.kernels;
  if (changes.gpudirect_storage) gpudirect_storage_ = *changes.gpudirect_storage;
}

}  // namespace hostlink::detail

namespace hostlink {

storage_mode parse_storage_mode(std::string_view value, std::string_view name) {
  if (const auto on = detail::parse_switch(value))
    return *on ? storage_mode::on : storage_mode::off;
  const std::string word = detail::lower_case(detail::trimmed(value));
  if (word == "auto" || word == "automatic") return storage_mode::automatic;
  detail::refuse(detail::text("{} is \"{}\", but must be off, on or auto.", name, value));
}

}  // namespace hostlink
