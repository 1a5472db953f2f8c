#include "io/load.hpp"

#include <hostlink/load.hpp>

#include <numeric>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "driver/status.hpp"
#include "io/matching.hpp"
#include "io/open.hpp"
#include "memory/array_memory.hpp"
#include "transfer/submit.hpp"

namespace hostlink {
namespace detail {
namespace {

std::vector<device_array> allocate_like(std::span<const array_ref> forms, int device,
                                        const std::filesystem::path& path) {
  std::vector<std::size_t> sizes;
  for (const array_ref& each : forms) sizes.push_back(each.size_bytes());
  try {
    std::vector<device_array> arrays;
    for (const std::size_t length : slab_lengths(sizes)) {
      for (auto& memory :
           new_device_slab(device, std::span(sizes).subspan(arrays.size(), length))) {
        const array_ref& like = forms[arrays.size()];
        arrays.emplace_back(std::move(memory), like.type(),
                            array_ref::extents(like.shape().begin(), like.shape().end()));
      }
    }
    return arrays;
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
    throw does_not_fit(path, std::reduce(sizes.begin(), sizes.end()), device);
  }
}

std::vector<device_array> load_new(std::span<const array_ref> sources,
                                   dtype (*type_for)(dtype, dtype),
                                   const std::filesystem::path& path, const load_options& options) {
  const int device = driver::get().choose_device(options.device, options.stream);
  std::vector<array_ref> forms;
  for (const array_ref& each : sources) {
    forms.emplace_back(each.data(),
                       options.type ? type_for(each.type(), *options.type) : each.type(),
                       array_ref::extents(each.shape().begin(), each.shape().end()));
  }
  std::vector<device_array> arrays = allocate_like(forms, device, path);
  const std::vector<array_ref> destinations(arrays.begin(), arrays.end());
  run(make_batch(destinations, sources, {.convert = true}), options.stream.on(device),
      options.progress);
  return arrays;
}

std::vector<array_ref> entries_named(const tensor_file& file, const name_list& names) {
  std::vector<array_ref> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) entries.push_back(file[name]);
  return entries;
}

}  // namespace

dtype loaded_type(dtype stored, dtype wanted) {
  if (family_of(wanted) == family::other) {
    refuse(text("hostlink offers no conversion to {}.", to_string(wanted)));
  }
  return converts(stored, wanted) && converts(wanted, stored) ? wanted : stored;
}

error does_not_fit(const std::filesystem::path& path, std::size_t needed, int device) {
  trim_recycled_device();
  return {
      errc::out_of_device_memory,
      text("Loading {} needs {} on device {}, which has {} free. Free some, or load fewer "
           "tensors with names.",
           path.native(), size_text(needed), device, size_text(driver::get().free_bytes(device))),
      status::out_of_memory};
}

}  // namespace detail

std::map<std::string, device_array> load(const std::filesystem::path& path,
                                         const load_options& options) {
  const tensor_file file = detail::open_tensors(path, {options.direct});
  const detail::name_list names = detail::select_names(file, options.names);
  std::map<std::string, device_array> tensors;
  for (auto& array : detail::load_new(detail::entries_named(file, names), detail::loaded_type,
                                      file.path(), options)) {
    tensors.emplace(names[tensors.size()], std::move(array));
  }
  return tensors;
}

void load(const named_arrays& into, const std::filesystem::path& path,
          const load_options& options) {
  const tensor_file file = detail::open_tensors(path, {options.direct});
  if (options.type) detail::refuse("Existing arrays have their types. Set convert.");
  const detail::name_list names = detail::match_names(file, into, options.names);
  std::vector<array_ref> destinations;
  destinations.reserve(names.size());
  for (const std::string& name : names) destinations.push_back(into.at(name));
  detail::run(detail::make_batch(destinations, detail::entries_named(file, names),
                                 {options.convert, names}),
              options.stream, options.progress);
}

device_array load_array(const std::filesystem::path& path, const load_options& options) {
  if (options.names) detail::refuse("An .npy file has no names to choose from.");
  const array_ref source = detail::open_array(path, {options.direct});
  return detail::load_new(
             {&source, 1}, [](dtype, dtype wanted) { return wanted; }, path, options)
      .front();
}

}  // namespace hostlink
