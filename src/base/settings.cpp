#include "base/settings.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/machine.hpp"
#include "base/parse.hpp"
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
    throw error(
        errc::invalid_argument,
        text("{} is \"{}\", but must be a whole number from 1 to {}.", name, value, max_threads));
  }
  return static_cast<int>(*threads);
}

int initial_threads() {
  const auto value = variable("HOSTLINK_THREADS");
  return value.empty() ? default_workers(cpu_budget()) : checked_threads("HOSTLINK_THREADS", value);
}

std::size_t initial_pinned_limit() {
  const auto value = variable("HOSTLINK_PINNED_LIMIT");
  return value.empty() ? memory_budget() / 2 : parse_size(value, "HOSTLINK_PINNED_LIMIT");
}

bool initial_kernels() {
  const auto value = variable("HOSTLINK_KERNELS");
  const std::string word = lower_case(value);
  if (word == "off" || word == "0" || word == "false" || word == "no") return false;
  if (word.empty() || word == "on" || word == "1" || word == "true" || word == "yes") return true;
  throw error(errc::invalid_argument,
              text("HOSTLINK_KERNELS is \"{}\", but must be on or off.", value));
}

int initial_emulated_devices() {
  const auto value = variable("HOSTLINK_DEVICE");
  const std::string name = lower_case(value);
  if (name.empty() || name == "cuda") return 0;
  if (name == "emulated") return 1;
  constexpr std::string_view prefix = "emulated:";
  if (name.starts_with(prefix)) {
    const auto count = parse_integer(name.substr(prefix.size()));
    if (count && *count >= 1 && *count <= max_emulated_devices) return static_cast<int>(*count);
  }
  throw error(errc::invalid_argument,
              text("HOSTLINK_DEVICE is \"{}\", but must be cuda, emulated, or emulated:N for 1 to "
                   "{} devices. To choose a GPU, set CUDA_VISIBLE_DEVICES.",
                   value, max_emulated_devices));
}

}  // namespace

int default_workers(int cpu_budget) {
  return std::clamp(cpu_budget - 1, 1, tuning::max_default_workers);
}

settings::settings()
    : threads_(initial_threads()),
      pinned_limit_(initial_pinned_limit()),
      kernels_(initial_kernels()),
      emulated_devices_(initial_emulated_devices()) {}

settings& settings::get() {
  static settings instance;
  return instance;
}

void settings::apply(const config& changes) {
  if (changes.threads) threads_ = checked_threads("threads", std::to_string(*changes.threads));
  if (changes.pinned_limit) pinned_limit_ = *changes.pinned_limit;
  if (changes.kernels) kernels_ = *changes.kernels;
}

}  // namespace hostlink::detail
