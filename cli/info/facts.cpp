#include "info/facts.hpp"

#include <hostlink/hostlink.hpp>

#include <algorithm>
#include <chrono>

#include "base/text.hpp"
#include "base/tuning.hpp"
#include "bench/measure.hpp"
#include "driver/driver.hpp"
#include "progress.hpp"

namespace hostlink::cli {
namespace {

link_reading link_of_gpu(const device_traits& traits) {
  const link_reading reading = read_link(traits.pci_bus_id, "/");
  return reading.now || traits.pci_bus_id.empty() ? reading : read_link_by_nvml(traits.pci_bus_id);
}

/// The best that the link shows while uploads keep it busy.
link_reading link_under_load(workspace& space, const device_traits& traits) {
  const auto speed = [](const link_reading& of) { return of.now ? of.now->nominal_speed() : 0; };
  const auto [dst, src] = space.ends_of(flow::upload, method::cuda_pinned);
  link_reading best;
  // A sleeping GPU takes a while to raise it.
  const auto until =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(emulated() ? 0 : 300);
  do {
    for (int copies = 0; copies < 4; ++copies)
      space.plain_copy(dst, src, space.size(), space.first_stream());
    if (const link_reading now = link_of_gpu(traits); speed(now) >= speed(best)) best = now;
    space.plain_sync(space.first_stream());
  } while (std::chrono::steady_clock::now() < until);
  return best;
}

void measure_gpu(gpu_facts& gpu) {
  const std::size_t bytes =
      std::min(emulated() ? detail::MiB : 256 * detail::MiB, detail::memory_budget() / 8);
  workspace space(gpu.index, bytes);
  space.fill_at_random();
  gpu.loaded = link_under_load(space, gpu.traits);
  const auto speeds = [&](flow what) {
    const auto of = [&](method how) { return measure(space, what, how, bytes).gb_per_s(); };
    return copy_speeds{of(method::cuda_pinned), of(method::cuda_pageable), of(method::hostlink)};
  };
  gpu.upload = speeds(flow::upload);
  gpu.download = speeds(flow::download);
  gpu.measured_bytes = bytes;
}

void probe_gpu(gpu_facts& gpu) {
  for (const detail::capability each : detail::all_capabilities) {
    if (auto cause = detail::driver::get().why_not(gpu.index, each)) gpu.given_up[each] = *cause;
  }
}

std::optional<std::string> try_pinning(int device) {
  try {
    const pinned_buffer<std::byte> some(16 * detail::MiB, {.device = device});
  } catch (const error& failure) {
    if (failure.code() == errc::out_of_pinned_memory) return failure.what();
  }
  return std::nullopt;
}

}  // namespace

machine_facts examine_machine(std::optional<int> device) {
  machine_facts machine{.host = describe_host(), .emulated = emulated()};
  try {
    if (device) detail::driver::get().choose_device(device);
    for (int index = 0; index < detail::driver::get().device_count(); ++index) {
      if (index == device.value_or(index))
        machine.gpus.push_back({index, traits_of(index), link_of_gpu(traits_of(index))});
    }
  } catch (const error& failure) {
    if (failure.code() != errc::no_device) throw;
    machine.no_gpu = failure.what();
    return machine;
  }
  const progress_line progress;
  for (gpu_facts& gpu : machine.gpus) {
    progress.show(detail::text("Measuring GPU {}", gpu.index));
    try {
      measure_gpu(gpu);
      probe_gpu(gpu);
    } catch (const error& failure) {
      gpu.failure = failure.what();
    }
  }
  machine.pinning_failure = try_pinning(machine.gpus.front().index);
  return machine;
}

}  // namespace hostlink::cli
