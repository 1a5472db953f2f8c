// Reading checkpoints. They are written in save.cpp.
#include <hostlink/checkpoint.hpp>
#include <hostlink/error.hpp>

#include <iterator>
#include <utility>

#include "base/profiler_range.hpp"
#include "io/load.hpp"

namespace hostlink {
namespace {

/// Calls `read` with the folder's checkpoint, and again if a save took the files from under it.
template <class Read>
auto read_one_checkpoint(const std::filesystem::path& folder, const load_options& options,
                         const Read& read) {
  const detail::profiler_range range("hostlink load_checkpoint");
  for (detail::checkpoint_files files = detail::open_checkpoint_files(folder, {options.direct});;) {
    try {
      return read(files);
    } catch (const file_error& failure) {
      if (!detail::may_be_from_replacement(failure)) throw;
      const std::string failed = files.identity;
      files = detail::open_checkpoint_files(folder, {options.direct});
      if (files.identity == failed) throw;
    }
  }
}

}  // namespace

checkpoint open_checkpoint(const std::filesystem::path& folder, const open_options& options) {
  auto [file, state, identity] = detail::open_checkpoint_files(folder, options);
  checkpoint opened{.state = std::move(state)};
  for (const tensor_file::entry& each : file.entries())
    opened.tensors.emplace(each.name, each.array);
  return opened;
}

loaded_checkpoint load_checkpoint(const std::filesystem::path& folder,
                                  const load_options& options) {
  return read_one_checkpoint(folder, options, [&](const detail::checkpoint_files& files) {
    auto arrays = detail::load_new(files.tensors, options);
    return loaded_checkpoint{{std::move_iterator(arrays.begin()), std::move_iterator(arrays.end())},
                             files.state};
  });
}

std::string load_checkpoint(const named_arrays& into, const std::filesystem::path& folder,
                            const load_options& options) {
  return read_one_checkpoint(folder, options, [&](const detail::checkpoint_files& files) {
    detail::load_into(into, files.tensors, options);
    return files.state;
  });
}

}  // namespace hostlink
