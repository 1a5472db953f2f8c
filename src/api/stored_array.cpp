#include <hostlink/stored_array.hpp>

#include <set>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "store/holding.hpp"
#include "store/restoring.hpp"
#include "store/stored_state.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"
#include "store/updating.hpp"

namespace hostlink {
namespace {

using detail::stored_state;
using detail::stored_values;

transfer read_stored(const stored_array& from, const array_ref& into,
                     std::optional<std::int64_t> first_row, stream_ref stream, detail::caller who) {
  const detail::profiler_range range("hostlink read");
  const detail::bound_stream order =
      detail::stream_near(detail::ends_of({&into, 1}, "destination"), stream);
  detail::refuse_capture(order);
  array_ref source = stored_state::of(from).values_for(order);
  if (first_row) {
    if (into.shape().empty()) detail::refuse("The destination has no axes, and so no rows.");
    const std::int64_t rows = source.shape().empty() ? 0 : source.shape()[0];
    const std::int64_t count = into.shape()[0];
    if (*first_row < 0 || *first_row > rows - count) {
      throw error(errc::out_of_range,
                  detail::text("The stored array has {} rows, so it lacks {} from row {} on.", rows,
                               count, *first_row));
    }
    source = source.slice(0, *first_row, *first_row + count);
  }
  detail::check_same_form(into, source);
  detail::check_destinations({&into, 1}, {&source, 1});
  return detail::restoring({&into, 1}, {&source, 1}, order.ref()).run(order.ref(), who);
}

}  // namespace

stored_array::stored_array(const array_ref& entry, const stash_options& options) {
  if (!entry.in_file()) {
    detail::refuse("The array is in memory, which a stored array would not own. Use store.");
  }
  state_ = std::make_shared<stored_state>(stored_values::of_entry(entry),
                                          detail::converted_form(entry, std::nullopt), options);
}

stored_array::stored_array(const stash& from, std::size_t index, const stash_options& options)
    : state_(std::make_shared<stored_state>(from.values(index), from.form(index), options)) {}

const array_ref& stored_array::form() const { return stored_state::of(*this).form(); }

array_ref stored_array::values() const {
  stored_state::current_values now = stored_state::of(*this).current();
  now.arriving.wait();
  return std::move(now.array);
}

stored_array stored_array::clone() const {
  stored_array other = *this;
  other.state_ =
      std::make_shared<stored_state>(values(), form(), stored_state::of(*this).options());
  return other;
}

void stored_array::read(const array_ref& into, stream_ref stream) const {
  read_stored(*this, into, std::nullopt, stream, detail::caller::waits);
}

transfer stored_array::read_async(const array_ref& into, stream_ref stream) const {
  return read_stored(*this, into, std::nullopt, stream, detail::caller::goes_on);
}

void stored_array::read_rows(const array_ref& into, std::int64_t first_row,
                             stream_ref stream) const {
  read_stored(*this, into, first_row, stream, detail::caller::waits);
}

transfer stored_array::read_rows_async(const array_ref& into, std::int64_t first_row,
                                       stream_ref stream) const {
  return read_stored(*this, into, first_row, stream, detail::caller::goes_on);
}

void stored_array::overwrite(const array_ref& from, stream_ref stream) const {
  overwrite_async(from, stream).wait();
}

transfer stored_array::overwrite_async(const array_ref& from, stream_ref stream) const {
  const detail::profiler_range range("hostlink overwrite");
  return stored_state::of(*this).overwrite(from, stream);
}

std::vector<stored_array> store(std::span<const array_ref> arrays, const stash_options& options) {
  const stash all(arrays, options);
  std::vector<stored_array> stored;
  stored.reserve(all.size());
  while (stored.size() < all.size()) stored.emplace_back(all, stored.size(), options);
  return stored;
}

std::vector<stored_array> store_for_updates(std::span<const array_ref> arrays,
                                            const stash_options& options) {
  const detail::profiler_range range("hostlink store");
  std::vector<stored_array> stored;
  for (const array_ref& values : detail::hold_for_updates(arrays, options)) {
    stored.push_back(stored_state::new_array(values, options));
  }
  detail::note_checksums(stored, arrays, options.stream);
  return stored;
}

std::size_t update(std::span<const stored_array> stored, std::span<const array_ref> from,
                   const stash_options& options) {
  const detail::profiler_range range("hostlink update");
  return detail::update_stored(stored, from, options);
}

store_usage usage_of(std::span<const stored_array> arrays) {
  store_usage usage;
  std::set<const detail::held_memory*> counted;
  for (const stored_array& each : arrays) {
    const array_ref values = stored_state::of(each).current().array;
    const detail::held_memory* memory = stored_values::under(values)->memory();
    if (memory == nullptr || !counted.insert(memory).second) continue;
    usage.held_bytes += memory->size();
    usage.pinned_bytes += memory->kind() == memory_kind::pinned ? memory->size() : 0;
  }
  return usage;
}

}  // namespace hostlink
