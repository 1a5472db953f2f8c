#include "memory/array_memory.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "memory/device_frees.hpp"
#include "memory/host_pages.hpp"
#include "memory/in_flight.hpp"
#include "memory/recycler.hpp"
#include "memory/workspace.hpp"

namespace hostlink::detail {
namespace {

std::atomic<bool (*)()> lazy_probe{[] { return false; }};

struct device_block {
  device_block(int on, std::size_t size)
      : device(on), bytes(size), memory(new_device_memory(on, size, lazy_probe)) {}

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
  static auto* const instance = new recycler<host_pages>(recycled_host_bound());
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

std::vector<std::shared_ptr<std::byte>> new_slab(std::span<const array_ref> forms, int device) {
  constexpr std::size_t alignment = 256;
  std::size_t total = 0;
  for (const array_ref& each : forms) total += round_up(each.size_bytes(), alignment);
  const std::shared_ptr<std::byte> slab = total > 0 ? new_device_array(device, total) : nullptr;
  std::vector<std::shared_ptr<std::byte>> parts;
  std::byte* next = slab.get();
  for (const array_ref& each : forms) {
    parts.push_back(each.size() > 0 ? std::shared_ptr<std::byte>(slab, next) : nullptr);
    next += round_up(each.size_bytes(), alignment);
  }
  return parts;
}

}  // namespace

std::shared_ptr<std::byte> new_host_array(std::size_t bytes) {
  process::require_usable();
  release_ended();
  auto one = host_blocks().take(round_up(bytes, page_bytes()), [](host_pages&) { return true; });
  if (one.empty()) one.emplace_back(bytes, no_node);
  return lend(std::move(one), memory_kind::pageable, host_blocks());
}

void prepare_host_array(std::span<std::byte> memory) { prefer_huge_pages(memory); }

void discard_host_array(std::span<std::byte> memory) {
  if (driver::get().inspect(memory.data()).kind == memory_kind::pageable) discard_pages(memory);
}

std::size_t recycled_host_bound() {
  static const std::size_t bound =
      std::min(tuning::recycled_host_bytes, memory_budget() / tuning::recycled_host_share);
  return bound;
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

std::vector<device_array> new_device_arrays(std::span<const array_ref> forms, int device,
                                            const device_allocator& allocator) {
  auto memory = allocator ? allocator(forms, device) : new_slab(forms, device);
  if (memory.size() != forms.size()) {
    refuse(
        text("The allocator was asked for {} arrays, and gave {}.", forms.size(), memory.size()));
  }
  std::vector<device_array> arrays;
  arrays.reserve(forms.size());
  for (const array_ref& each : forms) {
    arrays.emplace_back(std::move(memory[arrays.size()]), each.type(),
                        array_ref::extents(each.shape().begin(), each.shape().end()));
  }
  return arrays;
}

void free_lazily_when(bool (*probe)()) { lazy_probe = probe; }

void trim_recycled_device() {
  release_ended();
  device_blocks().clear();
  drop_workspaces();
  finish_frees();
}

std::size_t recycled_host_bytes() { return host_blocks().bytes(); }

std::size_t recycled_device_bytes() { return device_blocks().bytes(); }

std::size_t trim_recycled_host() { return host_blocks().clear(); }

std::size_t trim_recycled() {
  trim_recycled_device();
  return trim_recycled_host();
}

}  // namespace hostlink::detail
