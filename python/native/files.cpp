#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "io/load.hpp"
#include "io/matching.hpp"

namespace hostlink::python {
namespace {

namespace fs = std::filesystem;
using name_list = std::vector<std::string>;

tensor_file open_any(const nb::bytes& encoded, std::optional<bool> direct, std::string variant) {
  const fs::path path = path_of(encoded);
  return without_gil([&] { return hostlink::open(path, {direct, std::move(variant)}); });
}

tensor_file open_named(const nb::bytes& encoded, std::optional<bool> direct, std::string variant,
                       std::optional<int> type) {
  const fs::path path = path_of(encoded);
  return without_gil(
      [&] { return detail::open_tensors(path, {direct, std::move(variant)}, type_of(type)); });
}

view open_unnamed(const nb::bytes& encoded, std::optional<bool> direct, std::optional<int> type) {
  const fs::path path = path_of(encoded);
  return {without_gil([&] { return detail::open_array(path, {direct}, type_of(type)); }),
          nb::none()};
}

nb::list omissions_of(const tensor_file& file) {
  nb::list omissions;
  for (const tensor_file::omission& each : file.passed_over()) {
    omissions.append(nb::make_tuple(decoded_path(each.file), each.tensor, each.cause));
  }
  return omissions;
}

std::optional<view> find(const tensor_file& file, const nb::bytes& name) {
  const array_ref* found = file.find({name.c_str(), name.size()});
  return found != nullptr ? std::optional(view{*found, nb::none()}) : std::nullopt;
}

name_list names_in(const tensor_file& file) {
  name_list names;
  for (const tensor_file::entry& each : file.entries()) names.push_back(each.name);
  return names;
}

/// `read` and `release` may each be None. `owner` keeps the destinations that `read` gets alive.
detail::load_hooks hooks_of(nb::handle read, nb::handle owner, nb::handle release) {
  detail::load_hooks hooks;
  hooks.release_cache = [=] {
    std::optional<detail::allocator_limit> limit;
    with_gil([&] {
      drop_released();
      const nb::object told = call_python(release, nb::tuple());
      if (!told.is_none()) limit = {nb::cast<std::size_t>(told[0]), nb::cast<std::string>(told[1])};
    });
    return limit;
  };
  if (read.is_none()) return hooks;
  hooks.read = [=](auto dst, auto src, auto names) {
    with_gil([&] {
      call_python(read, nb::make_tuple(views_of(dst, owner), views_of(src, nb::none()),
                                       name_list(names.begin(), names.end())));
    });
  };
  return hooks;
}

/// `source` is a file of named tensors, or the entry of one that has no names.
name_list load_new(nb::handle source, std::optional<name_list> names, std::optional<int> type,
                   int device, std::uintptr_t handle, nb::handle progress, nb::handle results,
                   nb::handle read, nb::handle meanwhile) {
  const nb::object allocate = results.attr("allocate");
  const nb::object release = results.attr("release");
  const load_options options{.device = device,
                             .names = std::move(names),
                             .stream = device < 0 ? stream_ref() : stream_of(device, handle),
                             .progress = reporting_to(progress),
                             .type = type_of(type),
                             .allocator = allocating_by(allocate)};
  detail::load_hooks hooks = hooks_of(read, results, release);
  hooks.on_host = device < 0;
  if (!meanwhile.is_none()) {
    hooks.meanwhile = [=](const name_list& arriving) {
      with_gil([&] { call_python(meanwhile, nb::make_tuple(arriving)); });
    };
  }
  name_list loaded;
  if (const view* entry = nullptr; nb::try_cast(source, entry)) {
    without_gil([&] { detail::load_new(entry->array, options, hooks); });
    return loaded;
  }
  const auto& file = nb::cast<const tensor_file&>(source);
  without_gil([&] {
    for (auto& each : detail::load_new(file, options, hooks))
      loaded.push_back(std::move(each.first));
  });
  return loaded;
}

void load_into(const nb::dict& views, const tensor_file& file, std::optional<name_list> names,
               bool convert, int device, std::uintptr_t handle, nb::handle progress,
               nb::handle written, nb::handle read) {
  const named_arrays into = named_arrays_in(views);
  const load_options options{.names = std::move(names),
                             .stream = stream_of(device, handle),
                             .progress = reporting_to(progress),
                             .convert = convert};
  const detail::load_hooks hooks = hooks_of(read, views, nb::none());
  writing(written, options.stream, views,
          [&](auto&) { detail::load_into(into, file, options, hooks); });
}

void save_view(const nb::bytes& encoded, const view& of, int device, std::uintptr_t handle,
               bool every_stream, nb::handle progress) {
  const fs::path path = path_of(encoded);
  const save_options options{.stream = stream_of(device, handle),
                             .progress = reporting_to(progress),
                             .every_stream = every_stream};
  without_gil([&] { save_array(path, of.array, options); }, of.owner);
}

/// Reads into the view if there is a `written` to hear of that, and otherwise writes it.
void move_bytes(const nb::bytes& encoded, const view& of, std::uint64_t offset, int device,
                std::uintptr_t handle, nb::handle progress, nb::handle written) {
  const fs::path path = path_of(encoded);
  const byte_range_options options{offset, stream_of(device, handle), reporting_to(progress)};
  writing(written, options.stream, of.owner, [&](auto&) {
    written.is_none() ? write_bytes(path, of.array, options) : read_bytes(of.array, path, options);
  });
}

view entry_within(const view& whole, std::uint64_t offset, int type, array_ref::extents shape,
                  array_ref::extents strides) {
  const array_ref form(static_cast<const void*>(nullptr), static_cast<dtype>(type),
                       std::move(shape), {std::move(strides)});
  return {detail::entry_within(whole.array, offset, form), nb::none()};
}

}  // namespace

fs::path path_of(const nb::bytes& encoded) { return std::string(encoded.c_str(), encoded.size()); }

named_arrays named_arrays_in(const nb::dict& views) {
  named_arrays arrays;
  for (const auto [name, each] : views) {
    arrays.emplace(nb::cast<std::string>(name), nb::cast<const view&>(each).array);
  }
  return arrays;
}

void bind_files(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::class_<tensor_file>(module, "TensorFile")
      .def_prop_ro("path", [](const tensor_file& self) { return decoded_path(self.path()); })
      .def_prop_ro("metadata", &tensor_file::metadata)
      .def_prop_ro("count", [](const tensor_file& self) { return self.entries().size(); })
      .def("passed_over", omissions_of)
      .def("names", names_in)
      .def("find", find);
  module.def("open_any", open_any, any, optional, any);
  module.def("open_tensors", open_named, any, optional, any, optional);
  module.def("open_array", open_unnamed, any, optional, optional);
  module.def("open_torch_records", [](const nb::bytes& encoded) {
    const fs::path path = path_of(encoded);
    return without_gil([&] { return detail::open_torch_records(path); });
  });
  module.def("load_new", load_new, any, optional, optional, any, any, optional, any, optional,
             optional);
  module.def("load_into", load_into, any, any, optional, any, any, any, optional, any, optional);
  module.def("open_bytes", [](const nb::bytes& encoded, bool has_footer) {
    const fs::path path = path_of(encoded);
    return view{without_gil([&] { return detail::open_bytes(path, has_footer); }), nb::none()};
  });
  module.def("file_of", [](const nb::bytes& encoded, const nb::dict& views) {
    std::vector<tensor_file::entry> entries;
    for (const auto [name, each] : views) {
      entries.push_back({nb::cast<std::string>(name), nb::cast<const view&>(each).array});
    }
    return tensor_file(path_of(encoded), std::move(entries), {});
  });
  module.def("read_on_host", [](const nb::list& dst, const nb::list& src) {
    const std::vector to = arrays_in(dst);
    const std::vector from = arrays_in(src);
    without_gil([&] { detail::read_on_host(to, from, {}, nullptr); });
  });
  module.def("inflate", [](const view& entry) {
    without_gil([&] { detail::inflate_entries({&entry.array, 1}); });
  });
  module.def("entry_within", entry_within);
  module.def("same_in_files", [](const view& a, const view& b) {
    return without_gil([&] { return detail::same_in_files(a.array, b.array); });
  });
  module.def("save_array", save_view, any, any, any, any, any, optional);
  module.def("move_bytes", move_bytes, any, any, any, any, any, optional, optional);
}

}  // namespace hostlink::python
