#pragma once

#include <hostlink/stream.hpp>

#include <cstddef>

namespace hostlink::detail {

/// Makes another program's copy between pageable memory and its stream's device, and blocks until
/// the bytes have arrived. False, with nothing done, if the stream is capturing. If it throws,
/// nothing touches either end any more, and the driver can still make the copy.
bool reroute(void* dst, const void* src, std::size_t bytes, stream_ref stream);

}  // namespace hostlink::detail
