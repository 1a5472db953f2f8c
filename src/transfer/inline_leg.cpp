#include "transfer/inline_leg.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "array/host_copy.hpp"
#include "driver/device_wait.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

void pack_inline(const segment& only, bound_stream stream) {
  if (only.way() == direction::host_to_host) {
    copy_on_host(only.part(0, only.bytes));
    return;
  }
  thread_local std::vector<std::byte> packed(tuning::inline_packed_bytes);
  const strided_part on_host = only.host_half(0, only.bytes, packed.data());
  const bool upload = only.way() == direction::upload;
  if (upload) copy_on_host(on_host);
  driver::get().copy(stream, upload ? only.dst : packed.data(), upload ? packed.data() : only.src,
                     only.bytes);
  driver::get().sync_stream(stream);
  if (!upload) copy_on_host(on_host);
}

}  // namespace

bool copy_inline(const segment& only, route path, bound_stream stream, bool known_idle) {
  driver& gpu = driver::get();
  // With a pageable end, the driver too reads a source that the host can read during the call.
  const bool ordered_by_driver =
      path == route::inline_driver &&
      (!only.has_pageable_end() || only.from.kind == memory_kind::device);
  if (!known_idle && (!ordered_by_driver || check_scope::active())) wait_for_stream(stream);
  if (path == route::inline_host) {
    std::memcpy(only.dst, only.src, only.bytes);
    return true;
  }
  if (path == route::inline_packed) {
    pack_inline(only, stream);
    return true;
  }
  try {
    const std::size_t step = check_scope::active() ? tuning::checked_driver_bytes : only.bytes;
    for (std::size_t done = 0; done < only.bytes; done += step) {
      if (done > 0) check_scope::run_if_due();
      gpu.copy(stream, only.dst + done, only.src + done, std::min(step, only.bytes - done));
    }
  } catch (const error& failure) {
    if (only.has_pageable_end() && failure.cuda_status() == status::invalid_value) return false;
    throw;
  }
  gpu.sync_stream(stream);
  return true;
}

}  // namespace hostlink::detail
