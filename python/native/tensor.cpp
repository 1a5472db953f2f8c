// Reads PyTorch's tensors through their attributes, which costs less here than in Python.
#include <utility>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

struct attribute_names {
  static nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

  nb::handle data_ptr = interned("data_ptr");
  nb::handle is_contiguous = interned("is_contiguous");
  nb::handle nbytes = interned("nbytes");
  nb::handle shape = interned("shape");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle stride = interned("stride");
  nb::handle untyped_storage = interned("untyped_storage");
};

const attribute_names& names() {
  static const attribute_names instance;
  return instance;
}

std::size_t number(nb::handle object, nb::handle method) {
  return nb::cast<std::size_t>(object.attr(method)());
}

array_ref::extents scaled(const nb::object& tuple, std::size_t unit) {
  const auto given = nb::borrow<nb::tuple>(tuple);
  array_ref::extents values(given.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    values[at] = nb::cast<std::int64_t>(given[at]) * static_cast<std::int64_t>(unit);
  }
  return values;
}

array_ref laid_out(nb::handle tensor, std::uintptr_t address, dtype type,
                   array_ref::extents shape) {
  array_options options;
  if (!tensor.attr(names().is_contiguous)().is(Py_True)) {
    options.strides = scaled(tensor.attr(names().stride)(), size_of(type));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(address), type, std::move(shape), std::move(options)};
}

std::optional<view> view_of_tensor(nb::handle tensor, int type) {
  // The storage owns the bytes: `tensor.data = other` frees them while the tensor lives on.
  nb::object storage = tensor.attr(names().untyped_storage)();
  const std::uintptr_t start = number(storage, names().data_ptr);
  const auto element = static_cast<dtype>(type);
  const std::size_t offset = number(tensor, names().storage_offset) * size_of(element);
  array_ref array =
      laid_out(tensor, start + offset, element, scaled(tensor.attr(names().shape), 1));
  if (array.size() > 0) {
    const std::size_t end = offset + memory_range(array).bytes;  // No stride is negative.
    if (start == 0 || end > number(storage, names().nbytes)) return std::nullopt;
  }
  return view{std::move(array), std::move(storage)};
}

view view_of_new_tensor(nb::object tensor, const view& like) {
  const auto shape = like.array.shape();
  return {laid_out(tensor, number(tensor, names().data_ptr), like.array.type(),
                   {shape.begin(), shape.end()}),
          std::move(tensor)};
}

void copy_to_tensor(nb::handle tensor, nb::handle src, int device, std::uintptr_t handle) {
  const view& source = nb::cast<const view&>(src);
  const array_ref& from = source.array;
  const stream_ref stream = stream_of(device, handle);
  const nb::tuple kept = nb::make_tuple(tensor, src);
  if (from.is_row_major()) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* to = reinterpret_cast<void*>(number(tensor, names().data_ptr));
    without_gil([&] { copy(to, from.data(), from.size_bytes(), stream); }, kept);
  } else {
    const view to = view_of_new_tensor(nb::borrow(tensor), source);
    without_gil([&] { copy(to.array, from, stream); }, kept);
  }
}

}  // namespace

void bind_tensors(nb::module_& module) {
  module.def("view_of_tensor", view_of_tensor);
  module.def("copy_to_tensor", copy_to_tensor);
  module.def("view_of_new_tensor", view_of_new_tensor);
}

}  // namespace hostlink::python
