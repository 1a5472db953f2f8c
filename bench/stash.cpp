// Measures restoring a stash of a model's weights, and the codec's kernels by themselves.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <deque>
#include <string>

#include "codec/format.hpp"
#include "driver/driver.hpp"
#include "harness.hpp"
#include "weights.hpp"

namespace bench {
namespace {

namespace codec = hostlink::detail::codec;
using hostlink::array_ref;
using hostlink::check;
using hostlink::dtype;
using hostlink::stash_memory;

/// The number of elements in each of a Llama-shaped model's arrays, which have 6.6 GB in bfloat16.
std::vector<std::int64_t> llama_sizes() {
  constexpr std::int64_t width = 4096;
  std::vector<std::int64_t> sizes(2, 32000 * width);
  for (int layer = 0; layer < 14; ++layer) {
    for (const int rows : {4096, 1024, 1024, 4096, 14336, 14336, 14336, 1, 1}) {
      sizes.push_back(rows * width);
    }
  }
  return sizes;
}

void restores(const std::string& cpus) {
  std::deque<hostlink::device_buffer<std::uint16_t>> buffers;
  std::vector<array_ref> model;
  for (const std::int64_t size : llama_sizes()) {
    model.push_back(
        {static_cast<void*>(buffers.emplace_back(size).data()), dtype::bfloat16, {size}});
  }
  const hostlink::stream stream;
  const host_memory pinned(GiB, hostlink::memory_kind::pinned);
  hostlink::device_buffer<std::byte> scratch(GiB);
  for (const auto& [memory, name, target] :
       {std::tuple(stash_memory::pinned, "pinned", 1.25),
        std::tuple(stash_memory::pageable, "pageable", 1.2),
        std::tuple(stash_memory::automatic, "automatic", 1.2)}) {
    for (std::size_t at = 0; at < model.size(); ++at) fill_weights(model[at], at);
    const hostlink::stash kept(model, {.memory = memory, .stream = stream});
    std::vector<double> ours;
    std::vector<double> link;
    for (int round = 0; round <= 6; ++round) {
      for (std::size_t at = 0; at < model.size(); ++at) check_and_spoil_weights(model[at], at);
      if (round == 6) break;
      link.push_back(seconds_of([&] { plain_cuda(stream)(scratch.data(), pinned.data(), GiB); }));
      ours.push_back(seconds_of([&] { kept.restore(model, {.stream = stream}); }));
    }
    const double speed = gb_per_s(kept.nbytes(), summarize(ours).median);
    const double ratio = speed / gb_per_s(GiB, summarize(link).median);
    const std::string chosen = memory == stash_memory::automatic
                                   ? fmt::format("; it is {}", to_string(kept.memory()))
                                   : "";
    report(
        fmt::format("Restore from {} memory, C++{}", name, cpus),
        fmt::format("{:.1f} GB/s, {:.2f} × link of {:.1f}{}", speed, ratio, speed / ratio, chosen),
        fmt::format("{} × link", target), ratio >= target);
  }
}

void kernels_for(dtype type) {
  constexpr std::size_t blocks = codec::block_list::capacity;
  const codec::number number = codec::number_of(type).value_or(codec::number{});
  const std::size_t block_bytes = std::size_t{codec::block_elements} * size_of(type);
  hostlink::device_buffer<std::byte> elements(blocks * block_bytes);
  hostlink::device_buffer<std::byte> packed((blocks + 1) * block_bytes);
  hostlink::device_buffer<std::uint32_t> counters(blocks);
  const array_ref array(static_cast<void*>(elements.data()), type,
                        {blocks * codec::block_elements});
  fill_weights(array, 0);
  codec::block_list list{.blocks = {}, .counters = counters.data(), .size = blocks};
  for (std::uint32_t at = 0; at < blocks; ++at) {
    list.blocks[at] = {elements.data() + (at * block_bytes),
                       packed.data() + (at * block_bytes),
                       codec::block_elements,
                       number,
                       0,
                       at};
  }
  std::vector<std::uint32_t> sizes(blocks);
  const auto speed_of = [&](codec::pass which) {
    hostlink::detail::driver& gpu = hostlink::detail::driver::get();
    std::vector<double> seconds;
    while (seconds.size() < 8) {
      hostlink::copy(counters, sizes);
      seconds.push_back(seconds_of([&] {
        gpu.run_codec(gpu.bind({}), which, list);
        check(cudaDeviceSynchronize());
      }));
    }
    return gb_per_s(elements.size(), summarize(seconds).median);
  };
  const double measuring = speed_of(codec::pass::measure);
  hostlink::copy(sizes, counters);
  std::size_t held = 0;
  for (std::size_t at = 0; at < blocks; ++at) {
    held += list.blocks[at].packed_bytes = list.blocks[at].table_bytes() + sizes[at];
  }
  const double packing = speed_of(codec::pass::pack);
  check_and_spoil_weights(array, 0);
  const double unpacking = speed_of(codec::pass::unpack);
  check_and_spoil_weights(array, 0);
  fmt::print("| {} | {:.3f} | {:.0f} | {:.0f} | {:.0f} |  |  |\n", to_string(type),
             static_cast<double>(held) / static_cast<double>(elements.size()), measuring, packing,
             unpacking);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  int cpus = 0;
  CLI::App app("Measures restoring a stash, and the codec's kernels.");
  app.add_option("--cpus", cpus, "Run on this many, without the kernels")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  if (cpus > 0) bench::restrict_to(cpus);
  fmt::print("section {}\n", cpus > 0 ? "restore_on_fewer_cpus" : "restore_native");
  bench::restores(cpus > 0 ? fmt::format(", on {} CPUs", cpus) : "");
  if (cpus == 0) {
    fmt::print("section codec\n");
    for (const auto type : {hostlink::dtype::bfloat16, hostlink::dtype::float32})
      bench::kernels_for(type);
  }
  fmt::print("end\n");
  return bench::any_missed() ? 1 : 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
