// What a front end needs beyond the public calls, such as the pieces of a save in its own format.
#pragma once

#include <hostlink/stream.hpp>

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "saving/background.hpp"
#include "saving/folder_update.hpp"
#include "saving/snapshot.hpp"

namespace hostlink::detail {

/// The end of the work now in `stream`, as a transfer that holds what this thread's call keeps.
transfer track_stream(stream_ref stream);

/// Every two of the arrays that may share a byte, by their indices.
std::vector<std::pair<std::size_t, std::size_t>> overlaps_among(std::span<const array_ref> arrays);

/// Writes and syncs files that some process has announced in a `folder_update`, after the work now
/// in `stream`.
void write_new_files(const std::filesystem::path& folder, std::map<std::string, file_plan> files,
                     bool in_background, stream_ref stream);

/// A snapshot of arrays that are not empty. `places` gets where each lies in its host memory.
std::unique_ptr<snapshot> snapshot_on_host(std::span<const array_ref> arrays, stream_ref stream,
                                           std::vector<std::size_t>& places);

}  // namespace hostlink::detail
