// Unpacking for reads that no kernel serves, such as a save of stored values.
#pragma once

#include <cstddef>

#include "codec/format.hpp"

namespace hostlink::detail::codec {

/// Unpacks one tile of a block, which packing has made, to `elements` at any address.
void unpack_tile_on_host(const block& from, unsigned tile, std::byte* elements);

}  // namespace hostlink::detail::codec
