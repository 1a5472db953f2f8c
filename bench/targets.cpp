// Measures hostlink against its speed and resource targets, beside the CUDA runtime in the same
// run.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include <exception>
#include <map>
#include <string>
#include <vector>

#include "harness.hpp"
#include "sections.hpp"

namespace {

void print_header() {
  cudaDeviceProp gpu{};
  hostlink::check(cudaGetDeviceProperties(&gpu, 0));
  fmt::print("{}\n\n| Work | Measured | Target | |\n|---|---|---|---|\n", gpu.name);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> sections{
      {"start-up", bench::start_up},      {"large", bench::large_copies},
      {"medium", bench::medium_copies},   {"small", bench::small_copies},
      {"enqueueing", bench::enqueueing},  {"pinning", bench::pinning},
      {"footprint", bench::footprint},    {"pipelines", bench::pipelines},
      {"managed", bench::managed_memory}, {"threads", bench::by_threads},
      {"sizes", bench::by_size},          {"sharing", bench::sharing},
      {"neighbour", bench::neighbour},    {"eight-cores", bench::eight_cores},
      {"two-cores", bench::two_cores}};
  std::vector<std::string> chosen{"start-up", "large",     "medium",    "small",  "enqueueing",
                                  "pinning",  "footprint", "pipelines", "managed"};
  CLI::App app(
      "Measures hostlink against its targets. Run two-cores and eight-cores by themselves.");
  app.add_option("sections", chosen)->check(CLI::IsMember(sections))->capture_default_str();
  app.add_option("--trace", bench::trace_path, "Write a pipeline's timeline to this file");
  CLI11_PARSE(app, argc, argv);

  print_header();
  for (const std::string& name : chosen) {
    fmt::print("section {}\n", name);
    sections.at(name)();
  }
  fmt::print("end\n");
  return bench::any_missed() ? 1 : 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
