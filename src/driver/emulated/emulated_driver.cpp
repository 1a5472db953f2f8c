// The emulated devices, their faults and their memory.
#include "driver/emulated/emulated_driver.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/process.hpp"
#include "base/tuning.hpp"
#include "driver/emulated/profiles.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

thread_local std::optional<int> thread_device;
emulated_driver* only_driver = nullptr;

/// The real driver takes a pageable upload up to this size during the call.
constexpr std::size_t eager_upload_bytes = 64 * KiB;

bool on_host(memory_kind kind) {
  return kind == memory_kind::pageable || kind == memory_kind::pinned;
}

}  // namespace

emulated_driver::emulated_driver(std::span<const emulated_profile> machine)
    : devices_(machine.size()) {
  for (int device = 0; device < std::ssize(machine); ++device) {
    add_device(emulated_traits(machine, device));
    devices_[device].legacy_id = add_stream(device, 0, false);
  }
  only_driver = this;
  process::at_exit([] { const std::unique_lock last_access(only_driver->touching_memory_); });
}

void emulated_driver::emulate(const emulation& wanted) {
  const std::lock_guard lock(mutex_);
  emulation_ = wanted;
  random_.seed(wanted.seed);
}

void emulated_driver::check_alive() const { check_status(fault_, "Using the device"); }

void emulated_driver::maybe_refuse() {
  const std::lock_guard lock(mutex_);
  const double rate =
      std::max(emulation_.refusal_rate, has_just_refused_ ? emulation_.repeat_rate : 0);
  has_just_refused_ = std::bernoulli_distribution(rate)(random_);
  if (has_just_refused_) throw status_error(status::not_supported, "An injected fault: enqueueing");
}

void emulated_driver::check_pinning() {
  const std::lock_guard lock(mutex_);
  if (emulation_.refuse_pinning) throw status_error(status::out_of_memory, "Pinning");
}

void emulated_driver::touch_memory(const work_queue::operation& access) {
  const std::shared_lock lock(touching_memory_);
  if (process::usable()) access();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void emulated_driver::set_current_device(int device) { thread_device = device; }

std::optional<int> emulated_driver::current_device() { return thread_device; }

void emulated_driver::with_device(int device, const std::function<void()>& action) {
  const std::optional<int> before = std::exchange(thread_device, device);
  try {
    action();
  } catch (...) {
    thread_device = before;
    throw;
  }
  thread_device = before;
}

void* emulated_driver::allocate(int device, allocation_kind kind, std::size_t bytes) {
  check_alive();
  if (kind == allocation_kind::pinned || kind == allocation_kind::write_combined) check_pinning();
  return memory_.allocate(device, kind, bytes);
}

void emulated_driver::free(int device, allocation_kind kind, void* pointer) {
  wait_for(work_on(device));
  if (kind == allocation_kind::managed) {
    const address_range range = inspect(pointer).allocation;
    pages_.move_to_host(range);
    const std::lock_guard lock(mutex_);
    advice_.erase(advice_.lower_bound({range.begin, {}}), advice_.lower_bound({range.end, {}}));
  }
  memory_.free(pointer);
}

void emulated_driver::register_host(int device, const void* pointer, std::size_t bytes) {
  check_alive();
  check_pinning();
  memory_.register_host(device, pointer, bytes);
}

void emulated_driver::unregister_host(int device, const void* pointer) {
  wait_for(work_on(device));
  memory_.unregister_host(pointer);
}

void* emulated_driver::mapped_address(int /*device*/, const void* pinned) {
  if (inspect(pinned).kind != memory_kind::pinned) {
    throw status_error(status::invalid_value, "Mapping pinned memory");
  }
  return const_cast<void*>(pinned);
}

void emulated_driver::copy(bound_stream stream, void* dst, const void* src, std::size_t bytes) {
  const memory_kind to = memory_.kind_of_end(address_range::of(dst, bytes));
  const memory_kind from = memory_.kind_of_end(address_range::of(src, bytes));
  maybe_refuse();
  count_crossing(dst, src, bytes);

  std::shared_ptr<std::vector<char>> taken;
  if (from == memory_kind::pageable && !on_host(to) && bytes <= eager_upload_bytes) {
    const auto* first = static_cast<const char*>(src);
    taken = std::make_shared<std::vector<char>>(first, first + bytes);
  }
  const marker copied = enqueue(stream, [=, this] {
    touch_memory([&] { std::memcpy(dst, taken ? taken->data() : src, bytes); });
  });
  const bool pageable = from == memory_kind::pageable || to == memory_kind::pageable;
  if (!taken && (pageable || (on_host(from) && on_host(to)))) {
    copied.wait();
    check_alive();
  }
}

}  // namespace hostlink::detail
