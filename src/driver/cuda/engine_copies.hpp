// The copy engine's calls for many runs at once. The stream's context must be current.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "array/strided.hpp"
#include "driver/cuda/library.hpp"

namespace hostlink::detail {

/// Why there is no batch call, if there is none.
std::optional<std::string> probe_batch_copy(const cuda_library& cuda);
/// `stream` is not the legacy one.
void enqueue_batch(const cuda_library& cuda, CUstream stream, std::span<const block_move> blocks);
void enqueue_rows(const cuda_library& cuda, CUstream stream, const run_list& runs);

}  // namespace hostlink::detail
