#include <hostlink/error.hpp>
#include <hostlink/stash.hpp>

#include <numeric>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/text.hpp"
#include "memory/array_memory.hpp"
#include "store/holding.hpp"
#include "store/restoring.hpp"

namespace hostlink {
namespace {

std::vector<std::size_t> chosen_in(const stash& held, const restore_options& options) {
  if (options.indices) return *options.indices;
  std::vector<std::size_t> all(held.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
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
  contents_ = detail::hold_arrays(arrays, options);
}

std::size_t stash::size() const noexcept { return contents_ ? contents_->arrays.size() : 0; }

const array_ref& stash::form(std::size_t index) const {
  if (index < size()) return contents_->arrays[index].form;
  throw error(errc::out_of_range,
              detail::text("The stash has {} arrays, so none has the index {}.", size(), index));
}

std::size_t stash::nbytes() const noexcept { return contents_ ? contents_->nbytes : 0; }

std::size_t stash::held_bytes() const noexcept { return contents_ ? contents_->memory.size() : 0; }

memory_kind stash::memory() const noexcept {
  return contents_ ? contents_->memory.kind() : memory_kind::pageable;
}

restore_plan stash::plan_restore(std::span<const array_ref> into,
                                 const restore_options& options) const {
  const std::vector<std::size_t> chosen = chosen_in(*this, options);
  std::vector<array_ref> forms;
  forms.reserve(chosen.size());
  for (const std::size_t index : chosen) forms.push_back(form(index));
  detail::check_destinations(into, forms);
  return restore_plan(std::make_shared<detail::restoring>(contents_, chosen, into, options.stream));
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
