#include "transfer/prefetch.hpp"

#include <hostlink/error.hpp>

#include "memory/advice.hpp"
#include "memory/in_flight.hpp"

namespace hostlink {

std::shared_ptr<detail::transfer_state> detail::start_prefetch(location where, memory_range memory,
                                                               stream_ref stream, bool will_wait,
                                                               std::optional<int> device) {
  driver& gpu = driver::get();
  if (where.index()) gpu.choose_device(where.index());
  if (memory.bytes == 0) return nullptr;
  const endpoint end = classify_hinted(memory);
  const bound_stream order = gpu.bind(stream, where.index().value_or(end.device), device);
  if (gpu.capturing(order)) {
    if (!will_wait) return nullptr;  // A graph has no node for it, and it is only a hint.
    throw error(errc::capturing, "This call waits for its stream, which is capturing a graph.");
  }
  if (takes_hints(order.device, end.kind) &&
      takes_hints(where.index().value_or(order.device), end.kind)) {
    gpu.prefetch(order, memory, where);
  }
  // Even with no hint, a caller may rely on its end as that of the work before it.
  auto state = std::make_shared<transfer_state>(order.device, false);
  state->record(order);
  track(state, order, {address_range::of(memory.data, memory.bytes)});
  return state;
}

void prefetch_to(location where, memory_range memory, stream_ref stream) {
  transfer(detail::start_prefetch(where, memory, stream, true)).wait();
}

transfer prefetch_to_async(location where, memory_range memory, stream_ref stream) {
  return transfer(detail::start_prefetch(where, memory, stream, false));
}

}  // namespace hostlink
