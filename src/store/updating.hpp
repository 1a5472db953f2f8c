// Keeping stored arrays equal to the device arrays that they were taken from.
#pragma once

#include <hostlink/stored_array.hpp>

#include <cstddef>
#include <span>

#include "base/tuning.hpp"

namespace hostlink::detail {

/// Gives each stored array that has no checksum that of its twin, which has the same values.
void note_checksums(std::span<const stored_array> stored, std::span<const array_ref> twins,
                    stream_ref stream);

/// `hostlink::update`.
std::size_t update_stored(std::span<const stored_array> stored, std::span<const array_ref> from,
                          const stash_options& options,
                          std::size_t least_split_bytes = tuning::split_update_bytes);

}  // namespace hostlink::detail
