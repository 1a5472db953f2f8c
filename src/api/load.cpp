#include "io/load.hpp"

#include <iterator>

#include "base/refuse.hpp"

namespace hostlink {
namespace {

open_options opening(const load_options& options) { return {options.direct, options.variant}; }

}  // namespace

std::map<std::string, device_array> load(const std::filesystem::path& path,
                                         const load_options& options) {
  auto tensors =
      detail::load_new(detail::open_tensors(path, opening(options), options.type), options);
  return {std::move_iterator(tensors.begin()), std::move_iterator(tensors.end())};
}

void load(const named_arrays& into, const std::filesystem::path& path,
          const load_options& options) {
  detail::load_into(into, detail::open_tensors(path, opening(options), options.type), options);
}

device_array load_array(const std::filesystem::path& path, const load_options& options) {
  if (options.names) detail::refuse("An .npy file has no names to choose from.");
  if (!options.variant.empty()) detail::refuse("An .npy file has no variants to choose from.");
  return detail::load_new(detail::open_array(path, opening(options), options.type), options);
}

}  // namespace hostlink
