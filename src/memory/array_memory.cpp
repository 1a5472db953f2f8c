#include "memory/array_memory.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/machine.hpp"
#include "base/process.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "memory/device_frees.hpp"
#include "memory/host_pages.hpp"
#include "memory/in_flight.hpp"
#include "memory/recycler.hpp"

namespace hostlink::detail {
namespace {

struct device_block {
  device_block(int on, std::size_t size)
      : device(on), bytes(size), memory(new_device_memory(on, size)) {}

  [[nodiscard]] std::byte* data() const { return memory.get(); }
  [[nodiscard]] std::size_t size() const { return bytes; }

  int device;
  std::size_t bytes;
  std::shared_ptr<std::byte> memory;
  /// After the device's work at some time since the block was dropped. It is recorded when the
  /// block is first wanted, so that dropping, which a garbage collector may do during a graph
  /// capture, makes no CUDA call.
  std::shared_ptr<pooled_event> fence;
};

recycler<host_pages>& host_blocks() {
  static auto* const instance = new recycler<host_pages>(
      std::min(tuning::recycled_host_bytes, memory_budget() / tuning::recycled_host_share));
  return *instance;
}

recycler<device_block>& device_blocks() {
  static auto* const instance = new recycler<device_block>(tuning::recycled_device_bytes);
  return *instance;
}

template <class Block>
std::shared_ptr<std::byte> lend(std::list<Block> one, memory_kind kind, recycler<Block>& home) {
  std::byte* data = one.front().data();
  const auto range = address_range::of(data, one.front().size());
  memory_owner block = on_release([&home, one = std::move(one)]() mutable {
    process::clean_up([&] { home.give(std::move(one)); });
  });
  return {data, [=, block = std::move(block)](std::byte*) mutable {
            process::clean_up([&] { hold_for_copies(range, kind, std::move(block)); });
          }};
}

std::list<device_block> reuse_device_block(int device, std::size_t bytes) {
  driver& gpu = driver::get();
  std::shared_ptr<pooled_event> now;
  const pooled_event* known_busy = nullptr;
  auto one = device_blocks().take(bytes, [&](device_block& each) {
    if (each.device != device) return false;
    if (!each.fence && !now) {
      now = std::make_shared<pooled_event>(device);
      gpu.record_device(device, now->get());
    }
    if (!each.fence) each.fence = now;
    if (each.fence.get() != known_busy && gpu.event_done(device, each.fence->get())) return true;
    known_busy = each.fence.get();
    return false;
  });
  for (device_block& taken : one) taken.fence.reset();
  return one;
}

}  // namespace

std::shared_ptr<std::byte> new_host_array(std::size_t bytes) {
  process::require_usable();
  release_ended();
  auto one = host_blocks().take(round_up(bytes, page_bytes()), [](host_pages&) { return true; });
  if (one.empty()) one.emplace_back(bytes, no_node).touch();
  return lend(std::move(one), memory_kind::pageable, host_blocks());
}

std::shared_ptr<std::byte> new_device_array(int device, std::size_t bytes) {
  release_ended();
  auto one = reuse_device_block(device, bytes);
  while (one.empty()) {
    try {
      one.emplace_back(device, bytes);
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_device_memory || device_blocks().clear() == 0) throw;
    }
  }
  return lend(std::move(one), memory_kind::device, device_blocks());
}

std::vector<std::size_t> slab_lengths(std::span<const std::size_t> sizes) {
  const std::size_t total = std::reduce(sizes.begin(), sizes.end());
  const std::size_t wanted = std::max(tuning::min_slab_bytes, total / tuning::max_slabs);
  std::vector<std::size_t> lengths;
  std::size_t filled = wanted;
  for (const std::size_t bytes : sizes) {
    if (filled >= wanted) {
      lengths.push_back(0);
      filled = 0;
    }
    ++lengths.back();
    filled += bytes;
  }
  return lengths;
}

std::vector<std::shared_ptr<std::byte>> new_device_slab(int device,
                                                        std::span<const std::size_t> sizes) {
  constexpr std::size_t alignment = 256;
  std::size_t total = 0;
  for (const std::size_t bytes : sizes) total += round_up(bytes, alignment);
  const std::shared_ptr<std::byte> slab = total > 0 ? new_device_array(device, total) : nullptr;
  std::vector<std::shared_ptr<std::byte>> arrays;
  arrays.reserve(sizes.size());
  std::byte* next = slab.get();
  for (const std::size_t bytes : sizes) {
    arrays.push_back(bytes > 0 ? std::shared_ptr<std::byte>(slab, next) : nullptr);
    next += round_up(bytes, alignment);
  }
  return arrays;
}

void trim_recycled_device() {
  release_ended();
  device_blocks().clear();
  finish_frees();
}

std::size_t recycled_host_bytes() { return host_blocks().bytes(); }

std::size_t recycled_device_bytes() { return device_blocks().bytes(); }

std::size_t trim_recycled() {
  trim_recycled_device();
  return host_blocks().clear();
}

}  // namespace hostlink::detail
