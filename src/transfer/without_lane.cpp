#include "transfer/without_lane.hpp"

#include <hostlink/device_buffer.hpp>

#include <algorithm>
#include <vector>

#include "driver/device_wait.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

void copy_without_lane(const staged_work& work, stream_enqueuer& stream,
                       std::atomic<std::size_t>& done) {
  const bound_stream order = stream.stream();
  driver& gpu = driver::get();
  wait_for_stream(order);
  const bool upload = work.way != direction::download;
  std::vector<std::byte> host(work.device ? std::min(work.bytes, tuning::bounce_bytes) : 0);
  // A kernel cannot reach pageable memory, so the packed bytes then pass through the device's.
  const bool via_device = work.device && !work.device->only_copies();
  device_buffer<std::byte> device(via_device ? host.size() : 0, {.device = order.device});
  std::byte* slot = via_device ? device.data() : host.data();
  const endpoint memory =
      via_device ? endpoint{memory_kind::device, order.device, address_of(slot)} : endpoint{};

  for (std::size_t offset = 0; offset < work.bytes; offset += tuning::bounce_bytes) {
    const std::size_t bytes = std::min(tuning::bounce_bytes, work.bytes - offset);
    done = offset;
    check_scope::run_if_due();
    if (upload) work.host->run(offset, work.device ? host.data() : nullptr, bytes);
    if (upload && via_device) gpu.copy(order, slot, host.data(), bytes);
    if (work.device) work.device->enqueue(stream, offset, {slot, bytes}, memory);
    if (!upload && via_device) gpu.copy(order, host.data(), slot, bytes);
    gpu.sync_stream(order);
    if (!upload) work.host->run(offset, host.data(), bytes);
  }
}

}  // namespace hostlink::detail
