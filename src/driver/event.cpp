#include <hostlink/error.hpp>
#include <hostlink/event.hpp>

#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "driver/driver.hpp"
#include "driver/pooled_event.hpp"
#include "driver/status.hpp"

namespace hostlink {

using detail::driver;
using detail::live_handle;

CUevent_st* detail::live_handle(const event& e) {
  if (e.get() == nullptr) detail::refuse("The event was moved from.");
  return e.get();
}

event::event(const event_options& options)
    : device_(driver::get().choose_device(options.device)),
      timing_(options.timing),
      handle_(driver::get().create_event(device_, timing_)) {}

event::event(event&& other) noexcept
    : device_(other.device_),
      timing_(other.timing_),
      handle_(std::exchange(other.handle_, nullptr)) {}

event& event::operator=(event&& other) noexcept {
  event old(std::move(other));
  std::swap(device_, old.device_);
  std::swap(timing_, old.timing_);
  std::swap(handle_, old.handle_);
  return *this;
}

event::~event() {
  if (handle_ == nullptr) return;
  detail::process::clean_up([&] { driver::get().destroy_event(device_, handle_); });
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes what the event holds.
void event::record(stream_ref stream) {
  driver& gpu = driver::get();
  const detail::bound_stream bound = gpu.bind(stream, device_);
  if (bound.device != device_) {
    detail::refuse(
        detail::text("An event of device {} cannot be recorded in a stream of device {}.", device_,
                     bound.device));
  }
  gpu.record(bound, live_handle(*this));
}

void event::sync() const { detail::wait_for_event(device_, live_handle(*this)); }

bool event::done() const { return driver::get().event_done(device_, live_handle(*this)); }

std::chrono::duration<double, std::milli> event::since(const event& start) const {
  if (!timing_ || !start.timing_) {
    detail::refuse("An event that only orders has no time: create both with {.timing = true}.");
  }
  start.sync();
  sync();
  try {
    return std::chrono::duration<double, std::milli>(
        driver::get().elapsed_ms(device_, start.handle_, handle_));
  } catch (const error& failure) {
    if (failure.cuda_status() != detail::status::invalid_handle) throw;
    throw error(errc::invalid_argument, "Both events must have been recorded, on one device.",
                failure.cuda_status());
  }
}

}  // namespace hostlink
