#include "bench/command.hpp"

#include <hostlink/device.hpp>
#include <hostlink/error.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "bench/measure.hpp"
#include "bench/memory_kinds.hpp"
#include "bench/report.hpp"
#include "bench/workspace.hpp"
#include "driver/driver.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace hostlink::cli {
namespace {

using detail::GiB;
using detail::KiB;
using detail::MiB;
using detail::size_text;
using detail::text;

std::ifstream open_data(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  errno = file.is_open() ? 0 : errno;
  if (file.peek() != std::ifstream::traits_type::eof()) return file;
  if (errno == 0)
    throw std::runtime_error(text("\"{}\" is empty: there is nothing to copy.", path));
  throw std::system_error(errno, std::generic_category(), text("Cannot read \"{}\"", path));
}

std::size_t workspace_bytes(const bench_options& options) {
  // Four host buffers, in no more than half of the memory.
  const std::size_t fits = detail::memory_budget() / 8;
  if (options.max_size) {
    if (*options.max_size <= fits) return *options.max_size;
    throw std::runtime_error(
        text("--max-size is {}, but this host has memory for copies of at most {}.",
             size_text(*options.max_size), size_text(fits)));
  }
  if (emulated()) return 4 * MiB;
  std::error_code not_regular;
  const std::size_t file =
      options.file ? std::filesystem::file_size(*options.file, not_regular) : 0;
  return std::min(fits, std::max(GiB, not_regular ? 0 : file));
}

std::vector<std::size_t> sizes_up_to(std::size_t largest) {
  std::vector<std::size_t> sizes;
  for (std::size_t bytes = 1; bytes < largest; bytes *= bytes < 64 * KiB ? 16 : 4) {
    sizes.push_back(bytes);
  }
  sizes.push_back(largest);
  return sizes;
}

void measure_all(workspace& space, bench_results& results, const progress_line& progress) {
  const std::vector<std::size_t> sizes = sizes_up_to(results.data_bytes);
  std::size_t done = 0;
  for (const flow what : all_flows) {
    const std::vector<method> methods = methods_of(what);
    const method fastest_plain = methods.at(methods.size() - 2);
    for (const std::size_t bytes : sizes) {
      progress.show(text("[{}/{}] {}, {}", ++done, all_flows.size() * sizes.size(), label_of(what),
                         size_text(bytes)));
      for (const method how : methods) {
        results.measurements.push_back(measure(space, what, how, bytes));
      }
    }
    if (link_of(what) != what) continue;
    results.link[what] = sizes.back() == space.size()
                             ? results.measurements.at(results.measurements.size() - 2)
                             : measure(space, what, fastest_plain, space.size());
  }
}

bench_results collect(const bench_options& options) {
  std::ifstream file;
  if (options.file) file = open_data(*options.file);
  detail::driver& gpu = detail::driver::get();
  bench_results results;
  results.emulated = emulated();
  results.device = gpu.choose_device(options.device.value_or(0));
  results.device_name = gpu.traits(results.device).name;
  results.host = describe_host();
  results.file = options.file;

  const progress_line progress;
  progress.show("Preparing the data");
  try {
    workspace space(results.device, workspace_bytes(options));
    results.data_bytes = options.file ? space.fill_from(file) : space.fill_at_random();
    if (file.bad())
      throw std::runtime_error(text("Reading \"{}\" failed.", options.file.value_or("")));
    results.file_cut_short = options.file && file.peek() != std::ifstream::traits_type::eof();
    measure_all(space, results, progress);
    results.memory = measure_memory_kinds(space, progress);
    std::vector<int> devices(options.device ? 1 : gpu.device_count());
    std::iota(devices.begin(), devices.end(), results.device);
    results.peers = measure_peers(space, devices, progress);
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
    throw std::runtime_error(text("{} Try a smaller --max-size.", failure.what()));
  }
  return results;
}

}  // namespace

void run_bench(const bench_options& options) {
  std::optional<result_file> page;
  if (options.html) page.emplace(options.html);
  const bench_results results = collect(options);
  std::fputs((options.json ? as_json(results) : as_table(results)).c_str(), stdout);
  if (page) page->write(as_page(results));
}

}  // namespace hostlink::cli
