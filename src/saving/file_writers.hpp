#pragma once

#include <hostlink/file.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "driver/driver.hpp"
#include "io/output_file.hpp"
#include "saving/file_plan.hpp"

namespace hostlink::detail {

/// Opens the file of the plan with this index. Any thread may call it.
using file_opener = std::function<std::unique_ptr<output_file>(std::size_t)>;

/// The threads that a save may keep busy.
std::size_t writers_for(bool in_background);

/// For each file, the ranges that its plan sums, with their checksums.
using file_sums = std::vector<std::vector<summed_range>>;

/// Writes and finishes files side by side, since Linux lets one thread at a time write each.
/// Nothing may be writing their arrays. Once it returns or throws, no thread is reading them.
/// A save `in_background` has fewer threads, and its arrays are a snapshot's.
file_sums write_files(std::span<const file_plan> files, const file_opener& open, int device,
                      bool in_background, const progress_function& progress);

}  // namespace hostlink::detail
