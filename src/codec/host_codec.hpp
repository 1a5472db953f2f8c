// The kernels' own code on the host, as the emulated device runs it.
#pragma once

#include <cstdint>

#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// Does one pass over a block in host memory, on the calling thread. Unpacking needs no `counters`.
void run_on_host(pass which, const block& each, std::uint32_t* counters);

}  // namespace hostlink::detail::codec
