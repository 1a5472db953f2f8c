#include "saving/save_order.hpp"

#include <hostlink/error.hpp>

#include "driver/device_wait.hpp"

namespace hostlink::detail {
namespace {

stream_ref on_first_device(std::span<const file_plan> files, stream_ref stream) {
  for (const file_plan& file : files) {
    for (const file_part& each : file.parts()) {
      if (!each.where.on_host()) return stream.on(each.where.device);
    }
  }
  return stream;
}

}  // namespace

device_fence::device_fence(const std::set<int>& devices) {
  driver& gpu = driver::get();
  try {
    for (const int device : devices) gpu.record_device(device, earlier_.emplace_back(device).get());
    for (const int device : devices) {
      for (const pooled_event& each : earlier_) gpu.hold_device(device, each.get());
    }
  } catch (const error& failure) {
    if (failure.code() != errc::capturing) throw;
    throw error(errc::capturing,
                "A save follows every stream of the GPU, and one of them is capturing a graph. "
                "CUDA has ended that capture. To save during one, give the save a stream.",
                failure.cuda_status());
  }
}

void device_fence::wait() const {
  for (const pooled_event& each : earlier_) wait_for_event(each.device(), each.get());
}

save_order::save_order(std::span<const file_plan> files, stream_ref stream,
                       std::optional<bool> every_stream)
    : stream_(driver::get().bind(on_first_device(files, stream))), devices_{stream_.device} {
  if (driver::get().capturing(stream_)) {
    throw error(errc::capturing, "A save cannot be part of a graph, and its stream is capturing.");
  }
  const bool reaches_pageable = uses_all_memory(driver::get().traits(stream_.device));
  bool has_device_arrays = false;
  for (const file_plan& file : files) {
    for (const file_part& each : file.parts()) {
      if (!each.where.on_host()) {
        devices_.insert(each.where.device);
        has_device_arrays = true;
        has_managed_ = has_managed_ || each.where.kind == memory_kind::managed;
      } else if (!each.is_plans_own && !each.array.in_file()) {
        device_may_write_host_ =
            device_may_write_host_ || reaches_pageable || each.where.kind == memory_kind::pinned;
      }
    }
  }
  if ((has_device_arrays || device_may_write_host_) &&
      every_stream.value_or(is_default_stream(stream_.handle))) {
    fenced_ = devices_;
  }
}

void save_order::wait_for_earlier_work() const {
  device_fence(fenced_).wait();
  for (const int device : devices_) {
    // Each device has a default stream of its own.
    if (device == stream_.device || is_default_stream(stream_.handle)) {
      wait_for_stream({device, stream_.handle});
    }
  }
}

void save_order::follow_earlier_work(const std::function<void()>& read_host_arrays) const {
  if (device_may_write_host_) wait_for_earlier_work();
  read_host_arrays();  // After the fence, a copy within the host would wait for the device too.
  const device_fence before(fenced_);
}

void save_order::hold_later_work() const {
  const device_fence after(fenced_);
  if (has_managed_) wait_for_stream(stream_);
}

}  // namespace hostlink::detail
