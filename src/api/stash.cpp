#include <hostlink/error.hpp>
#include <hostlink/stash.hpp>

#include <numeric>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/text.hpp"
#include "memory/array_memory.hpp"
#include "store/holding.hpp"
#include "store/restoring.hpp"
#include "store/stored_values.hpp"

namespace hostlink {
namespace {

std::vector<std::size_t> chosen_in(const stash& held, const restore_options& options) {
  if (options.indices) return *options.indices;
  std::vector<std::size_t> all(held.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

const detail::held_memory& memory_under(const array_ref& values) {
  return *detail::stored_values::under(values)->memory();
}

}  // namespace

void restore_plan::run(stream_ref stream) const {
  const detail::profiler_range range("hostlink restore");
  steps_->run(stream, detail::caller::waits);
}

transfer restore_plan::run_async(stream_ref stream) const {
  const detail::profiler_range range("hostlink restore_async");
  return steps_->run(stream, detail::caller::goes_on);
}

stash::stash(std::span<const array_ref> arrays, const stash_options& options) {
  const detail::profiler_range range("hostlink stash");
  values_ = std::make_shared<std::vector<array_ref>>(detail::hold_arrays(arrays, options));
}

std::size_t stash::size() const noexcept { return values_ ? values_->size() : 0; }

const array_ref& stash::values(std::size_t index) const {
  if (index < size()) return (*values_)[index];
  throw error(errc::out_of_range,
              detail::text("The stash has {} arrays, so none has the index {}.", size(), index));
}

const array_ref& stash::form(std::size_t index) const {
  return detail::stored_values::under(values(index))->held().form;
}

std::size_t stash::nbytes() const noexcept {
  std::size_t total = 0;
  for (std::size_t index = 0; index < size(); ++index) total += (*values_)[index].size_bytes();
  return total;
}

std::size_t stash::held_bytes() const noexcept {
  return size() > 0 ? memory_under(values_->front()).size() : 0;
}

memory_kind stash::memory() const noexcept {
  return size() > 0 ? memory_under(values_->front()).kind() : memory_kind::pageable;
}

restore_plan stash::plan_restore(std::span<const array_ref> into,
                                 const restore_options& options) const {
  std::vector<array_ref> sources;
  for (const std::size_t index : chosen_in(*this, options)) sources.push_back(values(index));
  detail::check_destinations(into, sources);
  return restore_plan(std::make_shared<detail::restoring>(into, sources, options.stream));
}

void stash::restore(std::span<const array_ref> into, const restore_options& options) const {
  plan_restore(into, options).run(options.stream);
}

transfer stash::restore_async(std::span<const array_ref> into,
                              const restore_options& options) const {
  return plan_restore(into, options).run_async(options.stream);
}

std::vector<device_array> stash::restore(const restore_options& options) const {
  const int device = detail::driver::get().choose_device(options.device, options.stream);
  std::vector<array_ref> forms;
  for (const std::size_t index : chosen_in(*this, options)) {
    forms.push_back(detail::converted_form(form(index), std::nullopt));
  }
  std::vector<device_array> arrays = detail::new_device_arrays(forms, device, options.allocator);
  restore(std::vector<array_ref>(arrays.begin(), arrays.end()), options);
  return arrays;
}

}  // namespace hostlink
