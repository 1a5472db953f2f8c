// Reading checkpoints. They are written in save.cpp.
#include <hostlink/checkpoint.hpp>
#include <hostlink/error.hpp>

#include <iterator>
#include <utility>

#include "base/profiler_range.hpp"
#include "io/load.hpp"

namespace hostlink {

checkpoint open_checkpoint(const std::filesystem::path& folder, const open_options& options) {
  auto [file, state] = detail::open_checkpoint_files(folder, options);
  checkpoint opened{.state = std::move(state)};
  for (const tensor_file::entry& each : file.entries())
    opened.tensors.emplace(each.name, each.array);
  return opened;
}

loaded_checkpoint load_checkpoint(const std::filesystem::path& folder,
                                  const load_options& options) {
  const detail::profiler_range range("hostlink load_checkpoint");
  auto [file, state] = detail::open_checkpoint_files(folder, {options.direct});
  auto arrays = detail::load_new(file, options);
  return {{std::move_iterator(arrays.begin()), std::move_iterator(arrays.end())}, std::move(state)};
}

std::string load_checkpoint(const named_arrays& into, const std::filesystem::path& folder,
                            const load_options& options) {
  const detail::profiler_range range("hostlink load_checkpoint");
  const auto [file, state] = detail::open_checkpoint_files(folder, {options.direct});
  detail::load_into(into, file, options);
  return state;
}

}  // namespace hostlink
