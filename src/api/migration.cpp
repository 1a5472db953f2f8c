#include <hostlink/error.hpp>
#include <hostlink/hints.hpp>

#include "base/profiler_range.hpp"
#include "memory/advice.hpp"
#include "transfer/survey.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink {
namespace detail {
namespace {

transfer migrate(location where, memory_range memory, stream_ref stream, caller who) {
  driver& gpu = driver::get();
  if (where.index()) gpu.choose_device(where.index());
  if (memory.bytes == 0) return {};
  const endpoint end = classify_hinted(memory);
  const bound_stream order = gpu.bind(stream, where.index().value_or(end.device));
  if (gpu.capturing(order)) {
    if (who == caller::goes_on) return {};  // A graph has no node for it, and it is only a hint.
    throw error(errc::capturing, "This call waits for its stream, which is capturing a graph.");
  }
  if (takes_hints(order.device, end.kind) &&
      takes_hints(where.index().value_or(order.device), end.kind)) {
    gpu.prefetch(order, memory, where);
  }
  // Even with no hint, a caller may rely on its end as that of the work before it.
  const auto state = mark_end(order);
  track(state, order, {address_range::of(memory.data, memory.bytes)});
  return transfer(state);
}

}  // namespace
}  // namespace detail

void prefetch_to(location where, memory_range memory, stream_ref stream) {
  const detail::profiler_range range("hostlink prefetch_to");
  detail::migrate(where, memory, stream, detail::caller::waits).wait();
}

transfer prefetch_to_async(location where, memory_range memory, stream_ref stream) {
  const detail::profiler_range range("hostlink prefetch_to_async");
  return detail::migrate(where, memory, stream, detail::caller::goes_on);
}

}  // namespace hostlink
