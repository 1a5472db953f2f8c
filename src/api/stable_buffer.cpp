#include <hostlink/stable_buffer.hpp>

#include <array>
#include <utility>

#include "array/overlap.hpp"
#include "base/process.hpp"
#include "base/profiler_range.hpp"
#include "memory/device_frees.hpp"
#include "memory/stable_range.hpp"
#include "memory/workspace.hpp"
#include "plan/batch.hpp"
#include "store/stored_state.hpp"
#include "store/streams.hpp"

namespace hostlink {
namespace {

using detail::stable_range;

/// The stream of a resume. A stable range tells its device even while it is unmapped.
detail::bound_stream stream_for(std::span<const array_ref> into, stream_ref stream) {
  for (const array_ref& each : into) {
    if (each.size() == 0) continue;
    if (const auto range = stable_range::at(detail::addresses_of(each).begin)) {
      return detail::driver::get().bind(stream.on(range->device()));
    }
  }
  return detail::stream_near(detail::ends_of(into, "destination"), stream);
}

std::vector<detail::address_range> map_under(const array_ref& array) {
  const detail::address_range part = detail::addresses_of(array);
  const auto range = stable_range::at(part.begin);
  if (!range) return {};
  try {
    return range->map(part);
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
  }
  // The room for unpacking may be all that is missing.
  detail::driver::get().wait_for_device(range->device());
  detail::drop_workspaces();
  detail::finish_frees();
  return range->map(part);
}

}  // namespace

stable_buffer::stable_buffer() noexcept = default;

stable_buffer::stable_buffer(std::size_t bytes, const device_options& options) {
  const int device = detail::driver::get().choose_device(options.device);
  if (bytes > 0) range_ = stable_range::make(device, bytes);
}

stable_buffer::stable_buffer(stable_buffer&& other) noexcept = default;

stable_buffer& stable_buffer::operator=(stable_buffer&& other) noexcept = default;

stable_buffer::~stable_buffer() = default;

std::byte* stable_buffer::data() const noexcept { return range_ ? range_->data() : nullptr; }

std::size_t stable_buffer::size() const noexcept { return range_ ? range_->size() : 0; }

std::size_t stable_buffer::mapped_bytes() const { return range_ ? range_->mapped_bytes() : 0; }

void stable_buffer::unmap() {
  if (range_) detail::unmap_stable(std::array{range_->addresses()});
}

void stable_buffer::map() {
  if (range_) range_->map(range_->addresses());
}

void resume(std::span<const array_ref> into, std::span<const stored_array> from,
            stream_ref stream) {
  const detail::profiler_range range("hostlink resume");
  std::vector<array_ref> forms;
  for (const stored_array& each : from) forms.push_back(each.form());
  detail::check_destinations(into, forms, true);
  const detail::bound_stream order = stream_for(into, stream);
  detail::refuse_capture(order);
  std::vector<detail::address_range> mapped;
  const auto prepare = [&](std::size_t first, std::span<const array_ref> due) {
    const std::span batch = into.subspan(first, due.size());
    for (const array_ref& each : batch) {
      if (each.size() > 0) std::ranges::copy(map_under(each), std::back_inserter(mapped));
    }
    return std::vector(batch.begin(), batch.end());
  };
  try {
    detail::read_in_batches(from, prepare, order, detail::caller::waits);
  } catch (...) {
    detail::process::clean_up([&] { detail::unmap_stable(mapped); });
    throw;
  }
}

}  // namespace hostlink
