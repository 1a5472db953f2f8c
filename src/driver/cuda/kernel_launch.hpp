#pragma once

#include <optional>
#include <span>
#include <string>

#include "driver/cuda/library.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// Loads a kernel into the current context, and says why that fails, if it does.
std::optional<std::string> probe_kernels(const cuda_library& cuda);

// The kernels of `driver`. The stream's context must be current.
void launch_strided(const cuda_library& cuda, CUstream stream, strided_part part,
                    const mover_options& options);
void launch_blocks(const cuda_library& cuda, CUstream stream, std::span<const block_move> blocks,
                   std::size_t total_bytes, const mover_options& options);
void launch_codec(const cuda_library& cuda, CUstream stream, codec::pass which,
                  codec::block_list list);
void launch_row_plan(const cuda_library& cuda, CUstream stream, codec::row_work work);
void launch_row_fetch(const cuda_library& cuda, CUstream stream, codec::row_work work,
                      std::size_t blocks);
void launch_crcs(const cuda_library& cuda, CUstream stream, std::span<codec::crc_piece> pieces);
void launch_checksum(const cuda_library& cuda, CUstream stream, std::span<const std::byte> bytes,
                     std::uint64_t* sum);

}  // namespace hostlink::detail
