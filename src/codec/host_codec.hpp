// The kernels' own code on the host, as the emulated device runs it.
#pragma once

#include <cstdint>

#include "codec/crc32_columns.hpp"
#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// Does one pass over a block in host memory, on the calling thread. Unpacking needs no `counters`.
void run_on_host(pass which, const block& each, std::uint32_t* counters);

/// What the kernel makes of one piece, by the same steps.
std::uint32_t crc_on_host(const crc_piece& piece);

}  // namespace hostlink::detail::codec
