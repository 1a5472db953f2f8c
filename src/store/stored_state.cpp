#include "store/stored_state.hpp"

#include <utility>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
#include "memory/array_memory.hpp"
#include "memory/in_flight.hpp"
#include "store/holding.hpp"
#include "store/restoring.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {

stored_state::stored_state(array_ref values, array_ref form, const stash_options& options)
    : form_(std::move(form)),
      options_{.memory = options.memory, .pack = options.pack},
      current_{std::move(values), {}} {}

stored_state& stored_state::of(const stored_array& array) {
  if (!array.state_) refuse("The stored array was moved from.");
  return *array.state_;
}

stored_state::current_values stored_state::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

array_ref stored_state::values_for(bound_stream stream) const {
  current_values now = current();
  now.arriving.wait_on(stream.ref());
  return std::move(now.array);
}

std::optional<transfer> stored_state::overwrite_in_place(const array_ref& from,
                                                         bound_stream stream) {
  const check_scope no_checks;  // A check could come back to this array, under its lock.
  const std::lock_guard lock(mutex_);
  const array_ref room = unwrapped(current_.array);
  const bool shared = array_file::of(current_.array).use_count() > 1;
  if (shared || room.in_file() || may_overlap_itself(room)) return std::nullopt;
  batch work = make_batch({&room, 1}, {&from, 1});
  follow_copies(addresses_of(room), stream);
  ++version_;
  return current_.arriving = start(std::move(work), stream.ref());
}

transfer stored_state::overwrite(const array_ref& from, stream_ref stream) {
  check_same_form(form_, from);
  if (from.size() == 0) return {};
  current_values next{from, {}};
  if (stored_values::under(from) == nullptr) {
    const bound_stream order = stream_near(ends_of({&from, 1}, "source"), stream);
    refuse_capture(order);
    // Reading a file can fail halfway, which must leave the old values whole.
    if (auto started = from.in_file() ? std::nullopt : overwrite_in_place(from, order)) {
      return *started;
    }
    next.array = hold_arrays({&from, 1}, {options_.memory, options_.pack, order.ref()}).front();
  }
  const std::lock_guard lock(mutex_);  // Freeing the old values may wait, so it comes after this.
  std::swap(current_, next);
  ++version_;
  return {};
}

transfer read_as_allocated(std::span<const stored_array> arrays, const device_allocator& allocator,
                           stream_ref stream) {
  const bound_stream order = driver::get().bind(stream);
  transfer last;
  for (std::size_t next = 0, begun_bytes = 0; next < arrays.size();) {
    std::vector<array_ref> forms;
    std::vector<array_ref> sources;
    const std::size_t batch_end = (2 * begun_bytes) + tuning::first_resumed_bytes;
    for (; next < arrays.size() && begun_bytes < batch_end; ++next) {
      sources.push_back(stored_state::of(arrays[next]).values_for(order));
      begun_bytes += forms.emplace_back(converted_form(sources.back(), std::nullopt)).size_bytes();
    }
    const std::vector<device_array> made = new_device_arrays(forms, order.device, allocator);
    const std::vector<array_ref> into(made.begin(), made.end());
    last = restoring(into, sources, order.ref()).run(order.ref(), caller::goes_on);
  }
  return last;
}

}  // namespace hostlink::detail
