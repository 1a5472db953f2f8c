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

#include "array/overlap.hpp"
#include "saving/background.hpp"
#include "saving/folder_update.hpp"
#include "saving/snapshot.hpp"

namespace hostlink::detail {

/// The end of the work now in `stream`, as a transfer that holds what this thread's call keeps.
transfer track_stream(stream_ref stream);

/// `overlap_groups` for arrays in memory and in files.
index_groups overlaps_among(std::span<const array_ref> arrays);

/// Writes and syncs files for some process's `folder_update`, after the work now in `stream`, and
/// unless `in_background` in every other. Each ends with a footer of its checksums.
void write_new_files(const std::filesystem::path& folder, std::map<std::string, file_plan> files,
                     bool in_background, stream_ref stream);

/// Commits with a footer that has the checksum of `contents`, and names the update's other files.
void commit_with_checksum(folder_update& update, std::string contents,
                          const std::vector<std::string>& companions);
/// Throws if a file's contents do not match their footer. Returns false if they have none.
bool check_with_footer(const std::filesystem::path& path, std::string_view contents);

/// A snapshot of arrays that are not empty, in the order of every stream. `places` gets where each
/// lies in its host memory.
std::unique_ptr<snapshot> snapshot_on_host(std::span<const array_ref> arrays, stream_ref stream,
                                           std::vector<std::size_t>& places);

}  // namespace hostlink::detail
