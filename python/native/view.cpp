#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "array/array_file.hpp"
#include "bindings.hpp"
#include "driver/driver.hpp"

namespace hostlink::python {
namespace {

using extents = array_ref::extents;

array_ref describe_memory(void* data, int type, extents shape, extents strides, bool swapped,
                          bool read_only) {
  constexpr std::endian other =
      std::endian::native == std::endian::little ? std::endian::big : std::endian::little;
  array_options options{std::move(strides), swapped ? other : std::endian::native};
  const auto element = static_cast<dtype>(type);
  if (!read_only) return {data, element, std::move(shape), std::move(options)};
  return {static_cast<const void*>(data), element, std::move(shape), std::move(options)};
}

void* as_pointer(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

view view_of_address(nb::object owner, std::uintptr_t address, int type, extents shape,
                     extents strides, bool swapped, bool read_only) {
  return {describe_memory(as_pointer(address), type, std::move(shape), std::move(strides), swapped,
                          read_only),
          std::move(owner)};
}

view view_like(nb::object owner, std::uintptr_t address, const view& like) {
  const auto shape = like.array.shape();
  return {{as_pointer(address), like.array.type(), {shape.begin(), shape.end()}}, std::move(owner)};
}

view view_beside(const view& other, std::uintptr_t address, int type, extents shape,
                 extents strides) {
  const array_ref made =
      describe_memory(as_pointer(address), type, std::move(shape), std::move(strides),
                      other.array.byte_order() != std::endian::native, other.array.read_only());
  return {detail::array_file::beside(other.array, made), other.owner};
}

// Asking for no format lets NumPy export the types that the protocol has no name for.
view view_of_ndarray(nb::object array, int type, bool swapped) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  return {describe_memory(buffer.buf, type, {buffer.shape, buffer.shape + buffer.ndim},
                          {buffer.strides, buffer.strides + buffer.ndim}, swapped,
                          buffer.readonly != 0),
          std::move(array)};
}

int device_at(std::uintptr_t address) {
  const detail::pointer_info info = detail::driver::get().inspect(as_pointer(address));
  return info.kind == memory_kind::device || info.kind == memory_kind::managed ? info.device : -1;
}

nb::tuple shape_of(const view& self) {
  nb::list shape;
  for (const std::int64_t extent : self.array.shape()) shape.append(extent);
  return nb::tuple(shape);
}

}  // namespace

std::vector<array_ref> arrays_in(const nb::list& views) {
  std::vector<array_ref> arrays;
  arrays.reserve(views.size());
  for (const nb::handle each : views) arrays.push_back(nb::cast<const view&>(each).array);
  return arrays;
}

nb::list views_of(std::span<const array_ref> arrays, nb::handle owner) {
  nb::list views;
  for (const array_ref& each : arrays) views.append(view{each, nb::borrow(owner)});
  return views;
}

void bind_views(nb::module_& module) {
  nb::list types;
  for (std::size_t index = 0; index < detail::dtype_count; ++index) {
    const auto type = static_cast<dtype>(index);
    types.append(nb::make_tuple(to_string(type), size_of(type)));
  }
  module.attr("dtypes") = types;

  nb::class_<view>(module, "View")
      .def_prop_ro("dtype", [](const view& self) { return static_cast<int>(self.array.type()); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("strides",
                   [](const view& self) {
                     return extents(self.array.strides().begin(), self.array.strides().end());
                   })
      .def_prop_ro("address",
                   [](const view& self) { return detail::address_of(self.array.data()); })
      .def_prop_ro("file_id",
                   [](const view& self) {
                     return detail::address_of(detail::array_file::of(self.array).get());
                   })
      .def_prop_ro("is_row_major", [](const view& self) { return self.array.is_row_major(); })
      .def_prop_ro("swapped",
                   [](const view& self) { return self.array.byte_order() != std::endian::native; })
      .def_prop_ro("read_only", [](const view& self) { return self.array.read_only(); })
      .def_prop_ro("nbytes", [](const view& self) { return self.array.size_bytes(); })
      .def_prop_ro("size", [](const view& self) { return self.array.size(); })
      .def("slice",
           [](const view& self, std::size_t axis, std::int64_t start, std::int64_t stop,
              std::int64_t step) {
             return view{self.array.slice(axis, start, stop, step), self.owner};
           })
      .def("select", [](const view& self, std::size_t axis, std::int64_t index) {
        return view{self.array.select(axis, index), self.owner};
      });
  module.def("view_of_address", view_of_address);
  module.def("view_beside", view_beside);
  module.def("view_like", view_like);
  module.def("view_of_ndarray", view_of_ndarray);
  module.def("device_at", device_at);
}

}  // namespace hostlink::python
