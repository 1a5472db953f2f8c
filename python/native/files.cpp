#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <hostlink/hostlink.hpp>

#include <memory>
#include <optional>

#include "bindings.hpp"
#include "io/load.hpp"
#include "io/matching.hpp"
#include "io/open.hpp"

namespace hostlink::python {
namespace {

namespace fs = std::filesystem;
using detail::name_list;

fs::path path_of(const nb::bytes& encoded) { return std::string(encoded.c_str(), encoded.size()); }

named_arrays named_arrays_in(const nb::dict& views) {
  named_arrays arrays;
  for (const auto [name, each] : views) {
    arrays.emplace(nb::cast<std::string>(name), nb::cast<const view&>(each).array);
  }
  return arrays;
}

template <auto Open>
auto opened(const nb::bytes& encoded, std::optional<bool> direct) {
  const fs::path path = path_of(encoded);
  using result = decltype(Open(path, {}));
  std::unique_ptr<result> made;
  without_gil([&] { made = std::make_unique<result>(Open(path, {direct})); });
  return result(std::move(*made));
}

std::optional<view> find(const tensor_file& file, const nb::bytes& name) {
  const array_ref* found = file.find({name.c_str(), name.size()});
  return found != nullptr ? std::optional(view{*found, nb::none()}) : std::nullopt;
}

name_list match(const tensor_file& file, const nb::dict& views,
                const std::optional<name_list>& names) {
  const named_arrays into = named_arrays_in(views);
  name_list matched;
  without_gil([&] { matched = detail::match_names(file, into, names); });
  return matched;
}

/// Runs `call` with the path and with options that hold the stream and the progress function.
template <class Options, class Call>
void run_on_file(const nb::bytes& encoded, Options options, int device, std::uintptr_t handle,
                 const nb::handle& progress, nb::handle kept, const Call& call) {
  const fs::path path = path_of(encoded);
  options.stream = stream_of(device, handle).ref();
  options.progress = reporting_to(progress);
  without_gil([&] { call(path, options); }, kept);
}

void bind_writing(nb::module_& module) {
  const auto any = nb::arg();
  const auto progress_argument = nb::arg().none();
  module.def(
      "save",
      [](const nb::bytes& path, const nb::dict& views, file_metadata metadata, int device,
         std::uintptr_t handle, nb::handle progress) {
        const named_arrays tensors = named_arrays_in(views);
        run_on_file(path, save_options{std::move(metadata)}, device, handle, progress, views,
                    [&](const fs::path& to, const auto& options) { save(to, tensors, options); });
      },
      any, any, any, any, any, progress_argument);
  module.def(
      "save_array",
      [](const nb::bytes& path, const view& of, int device, std::uintptr_t handle,
         nb::handle progress) {
        run_on_file(
            path, save_options{}, device, handle, progress, of.owner,
            [&](const fs::path& to, const auto& options) { save_array(to, of.array, options); });
      },
      any, any, any, any, progress_argument);
  module.def(
      "move_bytes",
      [](const nb::bytes& path, const view& of, bool writing, std::uint64_t offset, int device,
         std::uintptr_t handle, nb::handle progress) {
        run_on_file(path, byte_range_options{offset}, device, handle, progress, of.owner,
                    [&](const fs::path& file, const auto& options) {
                      writing ? write_bytes(file, of.array, options)
                              : read_bytes(of.array, file, options);
                    });
      },
      any, any, any, any, any, any, progress_argument);
}

}  // namespace

void bind_files(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::class_<tensor_file>(module, "TensorFile")
      .def_prop_ro("path", [](const tensor_file& self) { return decoded_path(self.path()); })
      .def_prop_ro("metadata", &tensor_file::metadata)
      .def_prop_ro("count", [](const tensor_file& self) { return self.entries().size(); })
      .def("find", find)
      .def("entry", [](const tensor_file& self,
                       const std::string& name) { return view{self[name], nb::none()}; })
      .def("select_names", detail::select_names, optional)
      .def("match_names", match, any, optional);
  module.def("open_any", opened<&hostlink::open>, any, optional);
  module.def("open_tensors", opened<&detail::open_tensors>, any, optional);
  module.def(
      "open_array",
      [](const nb::bytes& path, std::optional<bool> direct) {
        return view{opened<&detail::open_array>(path, direct), nb::none()};
      },
      any, optional);
  module.def("does_not_fit", [](const nb::bytes& encoded, std::size_t needed, int device) {
    const fs::path path = path_of(encoded);
    std::string message;
    without_gil([&] { message = detail::does_not_fit(path, needed, device).what(); });
    return decoded_path(message);
  });
  module.def("loaded_type", [](int stored, int wanted) {
    return static_cast<int>(
        detail::loaded_type(static_cast<dtype>(stored), static_cast<dtype>(wanted)));
  });
  bind_writing(module);
}

}  // namespace hostlink::python
