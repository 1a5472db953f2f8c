#include <hostlink/spiller.hpp>

#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "store/spilling.hpp"

namespace hostlink {

spiller::spiller(const spiller_options& options)
    : state_(std::make_shared<detail::spilling>(options)) {}

detail::spilling& spiller::state() const {
  if (!state_) detail::refuse("The spiller was moved from.");
  return *state_;
}

stored_array spiller::spill(const array_ref& from, stream_ref stream,
                            std::shared_ptr<const void> keep) const {
  const detail::profiler_range range("hostlink spill");
  return state().spill(from, stream, std::move(keep));
}

void spiller::overwrite(const stored_array& stored, const array_ref& from, stream_ref stream,
                        std::shared_ptr<const void> keep) const {
  const detail::profiler_range range("hostlink spill");
  state().overwrite(stored, from, stream, std::move(keep));
}

std::vector<device_array> spiller::fetch(std::span<const stored_array> arrays,
                                         std::span<const stored_array> next, stream_ref stream,
                                         const device_allocator& allocator) const {
  const detail::profiler_range range("hostlink fetch spilled");
  return state().fetch(arrays, next, stream, allocator);
}

void spiller::forget(const stored_array& stored) const { state().forget(stored); }

void spiller::wait() const { state().wait_until_within(0, 0); }

}  // namespace hostlink
