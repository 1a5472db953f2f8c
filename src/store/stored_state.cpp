#include "store/stored_state.hpp"

#include <algorithm>
#include <utility>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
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

stored_array stored_state::new_array(const array_ref& values, const stash_options& options) {
  stored_array made(values, options);
  made.state_->form_ = stored_values::under(values)->held().form;
  return made;
}

bool stored_state::is_shared() const { return array_file::of(current_.array).use_count() > 1; }

void stored_state::note_checksum(checksum sum) {
  const std::lock_guard lock(mutex_);
  current_.sum = sum;
}

held_room stored_state::rewrite::room(bound_stream stream) {
  const stored_values& values = *stored_values::under(state_.current_.array);
  if (state_.is_shared() || values.memory() == nullptr) return {};
  const held_array& held = values.held();
  follow_copies(address_range::of(values.memory()->data() + held.offset, held.room), stream);
  state_.current_.sum.reset();
  ++state_.version_;
  return {values.shared_memory(), held.offset, held.room};
}

array_ref stored_state::rewrite::finish(array_ref values, checksum sum) {
  ++state_.version_;
  return std::exchange(state_.current_, {std::move(values), {}, sum}).array;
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
  const uninterrupted_lock lock(mutex_);
  const array_ref room = unwrapped(current_.array);
  if (is_shared() || room.in_file() || may_overlap_itself(room)) return std::nullopt;
  batch work = make_batch({&room, 1}, {&from, 1});
  follow_copies(addresses_of(room), stream);
  ++version_;
  current_.sum.reset();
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

transfer stored_state::overwrite_raw(const array_ref& from, bound_stream stream,
                                     const std::function<array_ref(const array_ref&)>& blank) {
  check_same_form(form_, from);
  if (from.size() == 0) return {};
  if (auto started = overwrite_in_place(from, stream)) return *started;
  stored_state next(blank(form_), form_, options_);
  next.overwrite_in_place(from, stream);
  const std::lock_guard lock(mutex_);
  std::swap(current_, next.current_);
  ++version_;
  return current_.arriving;
}

transfer read_in_batches(std::span<const stored_array> arrays,
                         const destination_source& destinations, bound_stream stream, caller who) {
  std::vector<transfer> begun;
  for (std::size_t next = 0, begun_bytes = 0; next < arrays.size();) {
    std::vector<array_ref> forms;
    std::vector<array_ref> sources;
    const std::size_t batch_end = (2 * begun_bytes) + tuning::first_resumed_bytes;
    for (; next < arrays.size() && begun_bytes < batch_end; ++next) {
      sources.push_back(stored_state::of(arrays[next]).values_for(stream));
      begun_bytes += forms.emplace_back(converted_form(sources.back(), std::nullopt)).size_bytes();
    }
    const std::vector<array_ref> into = destinations(next - forms.size(), forms);
    begun.push_back(restoring(into, sources, stream.ref()).run(stream.ref(), caller::goes_on));
  }
  if (who == caller::waits) std::ranges::for_each(begun, [](transfer& each) { each.wait(); });
  return begun.empty() ? transfer() : begun.back();
}

}  // namespace hostlink::detail
