// What the kernels and their launches agree on.
#pragma once

namespace hostlink::detail {

inline constexpr unsigned mover_threads = 1024;
inline constexpr unsigned mover_word_bytes = 16;
inline constexpr unsigned mover_tile_bytes = mover_threads * mover_word_bytes;

enum class tiled_end { none, dst, src };

}  // namespace hostlink::detail
