#include "plan/machine.hpp"

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "base/text.hpp"
#include "output.hpp"

namespace hostlink::cli {
namespace {

using detail::text;

void use_preset(const model::gpu& preset, planned_machine& machine) {
  machine = {std::string(preset.name), model::find_link(preset.link),
             preset.memory_bytes_per_second, preset.float32_per_second};
}

/// The value at a path such as "link.upload". `is_right` tells whether it is what `kind` says.
const json& field(const json& document, const std::string& path,
                  bool (json::*is_right)() const noexcept, std::string_view kind) {
  const json* value = &document;
  for (const std::string_view key : detail::split(path, '.')) {
    const auto found = value->find(std::string(key));
    if (found == value->end()) throw std::runtime_error(text("It has no field {}.", path));
    value = &*found;
  }
  if ((value->*is_right)()) return *value;
  throw std::runtime_error(
      text("Its field {} is {}, and must be {}.", path, detail::escaped(value->dump(), 40), kind));
}

void use_measurements(const json& bench, bool keep_gpu, planned_machine& machine) {
  if (field(bench, "command", &json::is_string, "text") != "bench") {
    throw std::runtime_error("It is another command's result.");
  }
  if (const json version = field(bench, "schema_version", &json::is_number, "a number");
      version != 1) {
    throw std::runtime_error(text("Its schema version is {}; update hostlink.", version.dump()));
  }
  if (field(bench, "device.emulated", &json::is_boolean, "true or false").get<bool>()) {
    throw std::runtime_error("It is from the emulated device, which says nothing about a GPU.");
  }
  const auto speed = [&](const char* direction) {
    const double gb_per_s =
        field(bench, text("link.{}.gb_per_s", direction), &json::is_number, "a number");
    if (gb_per_s <= 0) throw std::runtime_error(text("Its {} speed is not positive.", direction));
    return gb_per_s * 1e9;
  };
  if (!keep_gpu) {
    const std::string name = field(bench, "device.name", &json::is_string, "text");
    if (const model::gpu* preset = model::match_gpu(name)) use_preset(*preset, machine);
    machine.gpu = name;
    machine.memory_bytes_per_second = 2 * speed("device_to_device");  // A copy reads and writes.
  }
  machine.link = {"its measured link", {speed("upload"), speed("download"), speed("both")}};
}

}  // namespace

planned_machine machine_for(const plan_options& options) {
  planned_machine machine;
  if (options.gpu) use_preset(model::find_gpu(*options.gpu), machine);
  if (options.link) machine.link = model::find_link(*options.link);
  if (!options.measured) return machine;

  const std::string& path = *options.measured;
  std::ifstream file(path);
  if (!file)
    throw std::system_error(errno, std::generic_category(), text("Cannot read \"{}\"", path));
  try {
    use_measurements(json::parse(file), options.gpu.has_value(), machine);
  } catch (const std::exception& failure) {
    throw std::runtime_error(text(
        "\"{}\" cannot serve as the output of `hostlink bench --json`. {}", path, failure.what()));
  }
  return machine;
}

}  // namespace hostlink::cli
