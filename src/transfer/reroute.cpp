#include "transfer/reroute.hpp"

#include "base/refuse.hpp"
#include "memory/host_pages.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {

bool reroute(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  driver& gpu = driver::get();
  if (!gpu.current_device()) refuse("The calling thread has no current context.");
  const bound_stream order = gpu.bind(stream);
  if (gpu.capturing(order)) return false;

  const segment only = make_segment(dst, src, bytes);
  const endpoint on_device = only.to.on_host() ? only.from : only.to;
  if (on_device.kind != memory_kind::device || on_device.device != order.device) {
    refuse("The device end is not in the memory of the stream's device.");
  }
  if (only.to.kind == memory_kind::pageable) prefer_huge_pages({only.dst, bytes});
  run(only, stream);
  return true;
}

}  // namespace hostlink::detail
