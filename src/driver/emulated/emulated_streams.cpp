// The emulated device's streams and events.
#include <algorithm>
#include <functional>
#include <iterator>
#include <thread>
#include <utility>

#include "driver/emulated/emulated_driver.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

constexpr int highest_priority = -5;

template <class Handle>
Handle* handle_of(std::uint64_t id) {
  return reinterpret_cast<Handle*>(id);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

std::uint64_t emulated_driver::add_stream(int device, int priority, bool blocking) {
  std::erase_if(streams_, [](auto& s) { return s.second.destroyed && s.second.last.reached(); });
  streams_[next_id_] = {device, std::clamp(priority, highest_priority, 0), blocking};
  return next_id_++;
}

std::uint64_t emulated_driver::id_of(bound_stream stream) {
  if (is_stream(stream.handle, default_stream::legacy)) return devices_.at(stream.device).legacy_id;
  if (is_stream(stream.handle, default_stream::per_thread)) {
    thread_local std::map<int, std::uint64_t> own;
    if (!own.contains(stream.device)) own[stream.device] = add_stream(stream.device, 0, true);
    return own[stream.device];
  }
  const auto found = streams_.find(address_of(stream.handle));
  if (found == streams_.end() || found->second.destroyed) {
    throw status_error(status::invalid_handle, "Using a stream");
  }
  return found->first;
}

emulated_driver::event_state& emulated_driver::state_of(CUevent_st* event) {
  const auto found = events_.find(address_of(event));
  if (found == events_.end()) throw status_error(status::invalid_handle, "Using an event");
  return found->second;
}

std::vector<work_queue::marker> emulated_driver::implicit_waits(bound_stream stream) {
  if (state_of(stream).blocking) return {streams_.at(devices_[stream.device].legacy_id).last};
  std::vector<marker> waits;
  if (is_stream(stream.handle, default_stream::legacy)) {
    for (const auto& [id, other] : streams_) {
      if (other.device == stream.device && other.blocking) waits.push_back(other.last);
    }
  }
  return waits;
}

work_queue::marker emulated_driver::enqueue(bound_stream stream, work_queue::operation work) {
  check_alive();
  std::unique_lock lock(mutex_);
  stream_state& state = state_of(stream);
  if (const auto capture = state.capture.lock()) {
    state.tips = capture->add(std::move(work), state.tips, !state.own_capture);
    return {};
  }
  const auto delay = emulation_.max_delay * (random_() % 4 == 0 ? random_() % 101 : 0) / 100;
  const auto queue = emulation_.shared_queue ? devices_[stream.device].shared_queue : state.queue;
  std::vector<marker> waits = implicit_waits(stream);
  std::vector<marker>& held_by = devices_[stream.device].held_by;
  std::erase_if(held_by, std::mem_fn(&marker::reached));
  waits.insert(waits.end(), held_by.begin(), held_by.end());
  marker pushed = state.last =
      queue->push([this, delay, waits = std::move(waits), work = std::move(work)] {
        for (const marker& earlier : waits) earlier.wait();
        std::this_thread::sleep_for(delay);
        if (fault_ == 0) work();
      });
  lock.unlock();
  queue->wait_for_room();
  return pushed;
}

void emulated_driver::launch(bound_stream stream, work_queue::operation kernel) {
  enqueue(stream, std::move(kernel));
}

void emulated_driver::forget(bound_stream stream, std::span<std::byte> bytes) {
  enqueue(stream, [bytes] { std::ranges::fill(bytes, std::byte{0xFF}); });
}

void emulated_driver::begin_capture(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  stream_state& state = state_of(stream);
  state.capture = state.own_capture = std::make_shared<emulated_capture>();
  state.tips.clear();
}

emulated_driver::graph emulated_driver::end_capture(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  stream_state& state = state_of(stream);
  const auto capture = std::exchange(state.own_capture, nullptr);
  if (!capture) return {};
  if (!capture->ends_at(state.tips))
    throw status_error(status::capture_unjoined, "Ending a capture");
  return capture->in_order(random_() % 2 == 0);
}

CUstream_st* emulated_driver::create_stream(int device, int priority) {
  check_alive();
  const std::lock_guard lock(mutex_);
  return handle_of<CUstream_st>(add_stream(device, priority, false));
}

CUstream_st* emulated_driver::create_blocking_stream(int device) {
  const std::lock_guard lock(mutex_);
  return handle_of<CUstream_st>(add_stream(device, 0, true));
}

void emulated_driver::destroy_stream(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  state_of(stream).destroyed = true;
}

int emulated_driver::stream_device(CUstream_st* created) {
  const std::lock_guard lock(mutex_);
  return state_of({0, created}).device;
}

int emulated_driver::stream_priority(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  return state_of(stream).priority;
}

std::uint64_t emulated_driver::stream_id(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  return id_of(stream);
}

bool emulated_driver::capturing(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  return !state_of(stream).capture.expired();
}

std::uint64_t emulated_driver::capture_id(bound_stream stream) {
  const std::lock_guard lock(mutex_);
  const auto capture = state_of(stream).capture.lock();
  return capture ? capture->id() : 0;
}

std::vector<work_queue::marker> emulated_driver::work_in(bound_stream stream, bool all) {
  const std::lock_guard lock(mutex_);
  const stream_state& state = state_of(stream);
  if (!state.capture.expired())
    throw status_error(status::capture_unsupported, "Waiting for a stream");
  std::vector<marker> work =
      all || !state.blocking ? implicit_waits(stream) : std::vector<marker>{};
  work.push_back(state.last);
  return work;
}

bool emulated_driver::reached(const std::vector<marker>& work) const {
  const bool done = std::ranges::all_of(work, &marker::reached);
  check_alive();
  return done;
}

void emulated_driver::wait_for(const std::vector<marker>& work) const {
  std::ranges::for_each(work, &marker::wait);
  check_alive();
}

bool emulated_driver::stream_done(bound_stream stream) { return reached(work_in(stream, false)); }

void emulated_driver::sync_stream(bound_stream stream) { wait_for(work_in(stream, false)); }

bool emulated_driver::idle(bound_stream stream) {
  const bool done = reached(work_in(stream, true));
  const std::lock_guard lock(mutex_);
  return done || emulation_.claim_idle;
}

void emulated_driver::drain(bound_stream stream) { wait_for(work_in(stream, true)); }

std::vector<work_queue::marker> emulated_driver::work_on(int device) {
  std::vector<marker> work;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, each] : streams_) {
    if (each.device == device) work.push_back(each.last);
  }
  return work;
}

CUevent_st* emulated_driver::create_event(int device, bool timing) {
  check_alive();
  const std::lock_guard lock(mutex_);
  events_[next_id_] = {device, timing};
  return handle_of<CUevent_st>(next_id_++);
}

void emulated_driver::destroy_event(int /*device*/, CUevent_st* event) {
  const std::lock_guard lock(mutex_);
  events_.erase(address_of(event));
}

std::vector<work_queue::marker> emulated_driver::work_in(CUevent_st* event) {
  const std::lock_guard lock(mutex_);
  return state_of(event).recorded;
}

bool emulated_driver::event_done(int /*device*/, CUevent_st* event) {
  return reached(work_in(event));
}

void emulated_driver::sync_event(int /*device*/, CUevent_st* event) { wait_for(work_in(event)); }

double emulated_driver::elapsed_ms(int /*device*/, CUevent_st* start, CUevent_st* end) {
  const std::lock_guard lock(mutex_);
  const auto time_of = [&](CUevent_st* event) {
    const event_state& state = state_of(event);
    if (!state.timing || !state.time) throw status_error(status::invalid_handle, "Timing events");
    if (!reached(state.recorded)) throw status_error(status::not_ready, "Timing events");
    return *state.time;
  };
  return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
}

void emulated_driver::record(bound_stream stream, CUevent_st* event) {
  maybe_refuse();
  if (const std::lock_guard lock(mutex_); state_of(event).device != stream.device) {
    throw status_error(status::invalid_handle, "Recording another device's event");
  }
  auto time = std::make_shared<time_point>();
  marker recorded = enqueue(stream, [time] { *time = std::chrono::steady_clock::now(); });
  const std::lock_guard lock(mutex_);
  state_of(event).recorded = {std::move(recorded)};
  state_of(event).time = std::move(time);
  state_of(event).capture = state_of(stream).capture;
  state_of(event).tips = state_of(stream).tips;
}

void emulated_driver::record_every_stream(int device, CUevent_st* event) {
  std::vector<marker> work = work_on(device);
  const std::lock_guard lock(mutex_);
  state_of(event).recorded = std::move(work);
  state_of(event).capture.reset();
}

void emulated_driver::hold_every_stream(int device, CUevent_st* event) {
  const std::lock_guard lock(mutex_);
  std::ranges::copy(state_of(event).recorded, std::back_inserter(devices_.at(device).held_by));
}

void emulated_driver::wait_event(bound_stream stream, CUevent_st* event) {
  if (const std::lock_guard lock(mutex_); !state_of(event).capture.expired()) {
    stream_state& state = state_of(stream);
    if (state.capture.expired()) state.tips.clear();
    state.capture = state_of(event).capture;
    std::ranges::copy(state_of(event).tips, std::back_inserter(state.tips));
    return;
  }
  enqueue(stream, [recorded = work_in(event)] { std::ranges::for_each(recorded, &marker::wait); });
}

void emulated_driver::write_then_wait(bound_stream stream, std::optional<counter_value> write,
                                      std::optional<counter_value> wait) {
  if (!write && !wait) return;
  maybe_refuse();
  enqueue(stream, [this, write, wait] {
    if (write) write->store();
    while (wait && fault_ == 0 && !wait->reached()) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  });
}

}  // namespace hostlink::detail
