#include "driver/driver.hpp"

#include <hostlink/device.hpp>
#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <shared_mutex>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "driver/cuda/cuda_driver.hpp"
#include "driver/emulated/emulated_driver.hpp"
#include "driver/pooled_event.hpp"

namespace hostlink {
namespace detail {
namespace {

// Leaked, like every process-wide object here: CUDA cannot be called after main.
driver* open_driver() {
  const std::span emulated_devices = settings::get().emulated_devices();
  process::watch_forks();
  driver* opened = emulated_devices.empty() ? open_cuda() : new emulated_driver(emulated_devices);
  process::at_exit([] {});  // From then on destructors leave the driver alone.
  return opened;
}

struct known_captures {
  std::shared_mutex mutex;  // No capture begins while a thread fences the device.
  int count = 0;
};

known_captures& captures() {
  static auto* const instance = new known_captures;
  return *instance;
}

}  // namespace

driver& driver::get() {
  process::require_usable();
  static driver* const instance = open_driver();
  return *instance;
}

int driver::choose_device(std::optional<int> requested) {
  if (!requested) return current_device().value_or(0);
  const int count = device_count();
  if (*requested < 0 || *requested >= count) {
    refuse(text("Device {} does not exist: this process sees {} device{}, numbered from 0.",
                *requested, count, count == 1 ? "" : "s"));
  }
  return *requested;
}

int driver::choose_device(std::optional<int> requested, stream_ref stream) {
  return requested ? choose_device(requested) : bind(stream).device;
}

bound_stream driver::bind(stream_ref stream, int fallback_device) {
  CUstream_st* handle = stream.get();
  if (handle == nullptr) refuse("The stream was moved from.");
  if (!is_default_stream(handle)) return {stream_device(handle), handle};
  const std::optional named = stream.stream_0_device_;
  return {named ? choose_device(named) : current_device().value_or(fallback_device), handle};
}

std::optional<std::string> driver::why_not(int device, capability what) {
  probe_result& result = probed_.at(device).at(static_cast<std::size_t>(what));
  if (result.known.load()) return result.why_not;
  const std::lock_guard lock(result.probing);
  if (result.known.load()) return result.why_not;
  try {
    result.why_not = std::ranges::count(settings::get().turned_off(), what) > 0
                         ? "HOSTLINK_WITHOUT turns it off."
                         : probe(device, what);
  } catch (const error& failure) {
    if (failure.sticky()) throw;
    return failure.what();  // Such as a lack of memory, which may pass.
  }
  result.known = true;
  return result.why_not;
}

bool driver::may_launch(int device) {
  return settings::get().kernels() && offers(device, capability::kernels);
}

void driver::wait_for_device(int device) {
  const pooled_event all_work(device);
  record_device(device, all_work.get());
  sync_event(device, all_work.get());
}

void driver::note_capture(bool begins) {
  const std::lock_guard lock(captures().mutex);
  captures().count += begins ? 1 : -1;
}

void driver::record_device(int device, CUevent_st* event) {
  std::shared_lock lock(captures().mutex);
  if (captures().count == 0) {
    record_every_stream(device, event);
    return;
  }
  lock.unlock();
  // Freeing is the one call that waits for every stream and leaves a capture valid.
  free(device, allocation_kind::pinned, allocate(device, allocation_kind::pinned, 1));
}

void driver::hold_device(int device, CUevent_st* event) {
  std::shared_lock lock(captures().mutex);
  if (captures().count == 0) {
    hold_every_stream(device, event);
    return;
  }
  lock.unlock();
  sync_event(device, event);
}

bool driver::connect_peers(int one, int other) {
  if (std::ranges::count(traits(one).peers, other) == 0 ||
      std::ranges::count(traits(other).peers, one) == 0) {
    return false;
  }
  const std::pair<int, int> both = std::minmax(one, other);
  const std::lock_guard lock(connecting_);
  if (!connections_.contains(both)) {
    const bool connected = connect(one, other) && connect(other, one);
    connections_[both] = connected;
  }
  return connections_[both];
}

void driver::wait_stream(bound_stream stream, bound_stream first) {
  const pooled_event marker(first.device);
  record(first, marker.get());
  wait_event(stream, marker.get());
}

void driver::wait_stream_or_sync(bound_stream stream, bound_stream first) {
  try {
    wait_stream(stream, first);
  } catch (const error&) {
    sync_stream(first);
  }
}

void driver::record_or_sync(bound_stream stream, CUevent_st* event) {
  try {
    record(stream, event);
  } catch (const error&) {
    sync_stream(stream);
  }
}

}  // namespace detail

int device_count() {
  try {
    return detail::driver::get().device_count();
  } catch (const error& failure) {
    if (failure.code() == errc::no_device) return 0;
    throw;
  }
}

bool emulated() { return !detail::settings::get().emulated_devices().empty(); }

const device_traits& traits_of(std::optional<int> device) {
  detail::driver& gpu = detail::driver::get();
  return gpu.traits(gpu.choose_device(device));
}

std::string_view to_string(unified_memory paradigm) noexcept {
  constexpr std::array names{"limited", "managed_only", "software_coherent", "hardware_coherent"};
  return names[static_cast<std::size_t>(paradigm)];
}

}  // namespace hostlink
