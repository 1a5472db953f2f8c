#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace bench {

/// Between packed blocks and the rows of a table that `index` names, all in device memory.
/// `block_bytes` is a power of two, from 16 up.
void move_rows(bool scatter, std::byte* table, std::byte* packed, const std::int64_t* index,
               std::size_t count, std::size_t block_bytes, cudaStream_t stream);

}  // namespace bench
