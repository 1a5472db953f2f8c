#include "store/spilling.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <utility>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "memory/array_memory.hpp"
#include "store/stored_state.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"

namespace hostlink::detail {
namespace {

/// An array whose memory outlasts the copies on it, whichever allocator gave that.
device_array new_array(const array_ref& form, int device, const device_allocator& allocator) {
  const device_array made = new_device_arrays({&form, 1}, device, allocator).front();
  const auto range = address_range::of(made.data(), made.size_bytes());
  const auto hold = [range, owner = made.memory()](std::byte*) mutable {
    process::clean_up([&] { hold_for_copies(range, memory_kind::device, std::move(owner)); });
  };
  return {{made.memory().get(), hold}, form.type(), {form.shape().begin(), form.shape().end()}};
}

}  // namespace

spilling::spilling(const spiller_options& options)
    : options_(options),
      up_({.device = driver::get().choose_device(options.device, {})}),
      down_({.device = up_.device()}),
      blocks_(block_pool::make(up_.device(), options.memory)) {}

bound_stream spilling::checked_stream(stream_ref stream) const {
  const bound_stream order = driver::get().bind(stream.on(up_.device()));
  if (order.device != up_.device()) {
    refuse(text("The spiller is on device {}, and the stream is on device {}.", up_.device(),
                order.device));
  }
  refuse_capture(order);
  return order;
}

array_ref spilling::blank_values(const array_ref& form) {
  const std::size_t bytes = form.size_bytes();
  return stored_values::in_memory({.form = form, .bytes = bytes, .room = bytes},
                                  blocks_->take(bytes));
}

stored_array spilling::spill(const array_ref& from, stream_ref stream, memory_owner keep) {
  const stored_array made = stored_state::new_array(
      blank_values(converted_form(from, std::nullopt)), {.memory = options_.memory, .pack = false});
  overwrite(made, from, stream, std::move(keep));
  return made;
}

void spilling::overwrite(const stored_array& stored, const array_ref& from, stream_ref stream,
                         memory_owner keep) {
  const bound_stream order = checked_stream(stream);
  if (from.in_file()) refuse("A spiller takes arrays in memory, and not a file's or the store's.");
  const bound_stream down{down_.device(), down_.get()};
  driver::get().wait_stream(down, order);
  transfer arrival = stored_state::of(stored).overwrite_raw(
      from, down, [&](const array_ref& form) { return blank_values(form); });
  if (keep && from.size() > 0) {
    hold_for_copies(addresses_of(from), classify(from, "source").kind, std::move(keep));
  }
  {
    const std::lock_guard lock(mutex_);
    downloads_.push_back({std::move(arrival), from.size_bytes(), ++download_count_});
    download_bytes_ += from.size_bytes();
  }
  wait_until_within(options_.window_bytes, options_.least_arrays);
}

void spilling::wait_until_within(std::size_t bytes, std::size_t arrays) {
  std::unique_lock lock(mutex_);
  while (download_bytes_ > bytes && downloads_.size() > arrays) {
    const download oldest = downloads_.front();
    const auto forget = [&] {
      lock.lock();
      if (downloads_.empty() || downloads_.front().number != oldest.number) return;
      download_bytes_ -= oldest.bytes;
      downloads_.pop_front();
    };
    lock.unlock();
    try {
      oldest.arrival.wait();
    } catch (const error&) {
      forget();
      throw;
    }
    forget();
  }
  lock.unlock();
  release_ended();
}

spilling::upload spilling::start_upload(const stored_array& stored, bound_stream after,
                                        const device_allocator& allocator) {
  const std::uint64_t version = stored_state::of(stored).version();
  device_array into = new_array(stored.form(), up_.device(), allocator);
  driver::get().wait_stream({up_.device(), up_.get()}, after);
  transfer arrival = stored.read_async(into, up_);
  return {stored, version, std::move(into), std::move(arrival)};
}

std::vector<device_array> spilling::fetch(std::span<const stored_array> arrays,
                                          std::span<const stored_array> next, stream_ref stream,
                                          const device_allocator& allocator) {
  const bound_stream order = checked_stream(stream);
  std::list<upload> begun;
  std::unique_lock lock(mutex_);
  begun.swap(ahead_);
  lock.unlock();
  const auto find = [&](const stored_array& stored) {
    const stored_state& state = stored_state::of(stored);
    return std::ranges::find_if(begun, [&](const upload& each) {
      return &stored_state::of(each.stored) == &state && each.version == state.version();
    });
  };
  const auto add = [&](std::list<upload>& to, const stored_array& stored) {
    if (const auto found = find(stored); found != begun.end()) {
      to.splice(to.end(), begun, found);
    } else {
      to.push_back(start_upload(stored, order, allocator));
    }
  };

  std::list<upload> wanted;
  for (const stored_array& each : arrays) add(wanted, each);
  std::list<upload> ahead;
  try {
    for (std::size_t bytes = 0; const stored_array& each : next) {
      bytes += each.form().size_bytes();
      if (bytes > options_.window_bytes && ahead.size() >= options_.least_arrays) break;
      add(ahead, each);
    }
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;  // Then that array comes late.
  }
  lock.lock();
  ahead.swap(ahead_);
  lock.unlock();

  std::vector<device_array> arrived;
  for (const upload& each : wanted) {
    each.arrival.wait();
    arrived.push_back(each.into);
  }
  release_ended();
  return arrived;
}

void spilling::forget(const stored_array& stored) {
  const stored_state& state = stored_state::of(stored);
  std::list<upload> dropped;  // Their memory's owners are released after the lock.
  const std::lock_guard lock(mutex_);
  for (auto next = ahead_.begin(); next != ahead_.end();) {
    const auto each = next++;
    if (&stored_state::of(each->stored) == &state) dropped.splice(dropped.end(), ahead_, each);
  }
}

}  // namespace hostlink::detail
