#include "transfer/through_host.hpp"

#include <algorithm>
#include <vector>

#include "array/host_copy.hpp"
#include "driver/device_wait.hpp"

namespace hostlink::detail {

void convert_through_host(const segment& each, stream_enqueuer& stream) {
  const strided_layout& layout = *each.layout;
  const std::size_t widest = std::max(layout.convert.dst_bytes, layout.convert.src_bytes);
  const std::size_t step = std::min(layout.size(), tuning::bounce_bytes / widest);
  std::vector<std::byte> given(step * layout.convert.src_bytes);
  std::vector<std::byte> converted(step * layout.convert.dst_bytes);
  const auto move_now = [&](const strided_part& part, endpoint to, endpoint from) {
    stream.add(part, to, from);
    stream.flush();
    driver::get().sync_stream(stream.stream());
  };

  wait_for_stream(stream.stream());
  for (std::size_t first = 0; first < layout.size(); first += step) {
    check_scope::run_if_due();
    const strided_part part{layout, first, std::min(step, layout.size() - first)};
    move_now(through_buffer(part, side::dst, given.data(), false), {}, each.from);
    copy_on_host(through_buffer(through_buffer(part, side::src, given.data(), true), side::dst,
                                converted.data(), true));
    move_now(through_buffer(part, side::src, converted.data(), false), each.to, {});
  }
}

}  // namespace hostlink::detail
