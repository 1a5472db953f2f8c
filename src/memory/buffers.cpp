// What the public buffers, `pool_stats` and `trim` call.
#include <hostlink/device_buffer.hpp>
#include <hostlink/error.hpp>
#include <hostlink/managed_buffer.hpp>
#include <hostlink/pinned_buffer.hpp>
#include <hostlink/pool.hpp>

#include <cstddef>
#include <limits>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "memory/array_memory.hpp"
#include "memory/device_frees.hpp"
#include "memory/in_flight.hpp"
#include "memory/pinned_pool.hpp"

namespace hostlink {
namespace detail {
namespace {

void* allocate_on(int device, allocation_kind kind, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  for (;;) {
    try {
      return driver::get().allocate(device, kind, bytes);
    } catch (const error& failure) {
      const bool full = failure.code() == errc::out_of_device_memory;
      if (!full || !(finish_frees() || wait_for_dropped(memory_kind::device))) throw;
    }
  }
}

void release_as(allocation_kind kind, void* pointer, std::size_t bytes) noexcept {
  process::clean_up([&] {
    free_after_copies(address_range::of(pointer, bytes), [=] {
      driver& gpu = driver::get();
      gpu.free(gpu.inspect(pointer).device, kind, pointer);
    });
  });
}

}  // namespace

std::size_t array_bytes(std::size_t count, std::size_t element_bytes) {
  constexpr std::size_t largest = std::numeric_limits<std::ptrdiff_t>::max();
  if (count > largest / element_bytes) {
    refuse(
        text("{} elements of {} bytes are more than an address space holds. Was the count "
             "negative?",
             count, element_bytes));
  }
  return count * element_bytes;
}

void* allocate_device(std::size_t bytes, const device_options& options) {
  return allocate_on(driver::get().choose_device(options.device), allocation_kind::device, bytes);
}

void release_device(void* pointer, std::size_t bytes) noexcept {
  release_as(allocation_kind::device, pointer, bytes);
}

void* allocate_managed(std::size_t bytes, const managed_options& options) {
  const int device = driver::get().choose_device(options.device);
  if (!traits_of(device).managed_memory) {
    throw error(errc::unsupported,
                text("Device {} lacks the trait managed_memory. Use pinned memory.", device));
  }
  void* pointer = allocate_on(device, allocation_kind::managed, bytes);
  try {
    if (options.recipe != recipe::none) advise({pointer, bytes}, options.recipe, device);
  } catch (...) {
    if (pointer != nullptr) release_managed(pointer, bytes);
    throw;
  }
  return pointer;
}

void release_managed(void* pointer, std::size_t bytes) noexcept {
  release_as(allocation_kind::managed, pointer, bytes);
}

void* allocate_pinned(std::size_t bytes, const pinned_options& options) {
  return pinned_pool::get().allocate(bytes, options);
}

void release_pinned(void* pointer, std::size_t bytes) noexcept {
  process::clean_up([&] { pinned_pool::get().release(pointer, bytes); });
}

void* device_address(const void* pinned) {
  if (pinned == nullptr) return nullptr;
  driver& gpu = driver::get();
  return gpu.mapped_address(gpu.current_device().value_or(gpu.inspect(pinned).device), pinned);
}

}  // namespace detail

pool_statistics pool_stats() {
  pool_statistics stats = detail::pinned_pool::get().statistics();
  stats.recycled_host = detail::recycled_host_bytes();
  stats.recycled_device = detail::recycled_device_bytes();
  return stats;
}

}  // namespace hostlink
