#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

using held_stash = dropped_without_gil<stash>;

struct held_plan : dropped_without_gil<restore_plan> {
  held_plan(restore_plan plan, nb::list into)
      : dropped_without_gil(std::move(plan)), into(std::move(into)) {}

  nb::list into;
};

void make_stash(held_stash* self, const nb::list& views, int memory, bool pack, int device,
                std::uintptr_t handle) {
  const std::vector<array_ref> arrays = arrays_in(views);
  const stash_options options{static_cast<stash_memory>(memory), pack, stream_of(device, handle)};
  new (self) held_stash(without_gil([&] { return stash(arrays, options); }, views));
}

void make_plan(held_plan* self, const held_stash& source, const nb::list& views,
               std::vector<std::size_t> indices, int device, std::uintptr_t handle) {
  const std::vector<array_ref> into = arrays_in(views);
  const restore_options options{std::move(indices), stream_of(device, handle)};
  new (self) held_plan(without_gil([&] { return source->plan_restore(into, options); }), views);
}

template <bool Waits>
std::optional<transfer> run_plan(const held_plan& self, int device, std::uintptr_t handle,
                                 nb::handle written) {
  const stream_ref stream = stream_of(device, handle);
  return writing(written, stream, self.into, [&](std::optional<transfer>& result) {
    if constexpr (Waits) {
      self->run(stream);
    } else {
      result = self->run_async(stream);
    }
  });
}

}  // namespace

void bind_stash(nb::module_& module) {
  nb::class_<held_stash>(module, "Stash")
      .def("__init__", make_stash)
      .def_prop_ro("held_bytes", [](const held_stash& self) { return self->held_bytes(); })
      .def_prop_ro("pinned",
                   [](const held_stash& self) { return self->memory() == memory_kind::pinned; })
      .def("form", [](const held_stash& self, std::size_t index) {
        return view{self->form(index), nb::none()};
      });
  nb::class_<held_plan>(module, "RestorePlan")
      .def("__init__", make_plan)
      .def("run", run_plan<true>, nb::arg(), nb::arg(), nb::arg().none())
      .def("run_async", run_plan<false>, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace hostlink::python
