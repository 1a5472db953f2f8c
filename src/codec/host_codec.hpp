// The codec on the host: the emulated device's kernels, and reads that no kernel can serve.
#pragma once

#include <cstdint>

#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// Does one pass over a block in host memory, on the calling thread. Unpacking needs no `counters`.
void run_on_host(pass which, const block& each, std::uint32_t* counters);

/// Unpacks one tile of a block to `elements`, which are aligned to an element.
void unpack_tile_on_host(const block& from, unsigned tile, std::byte* elements);

}  // namespace hostlink::detail::codec
