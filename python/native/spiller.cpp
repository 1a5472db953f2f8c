#include <utility>

#include "base/process.hpp"
#include "base/tuning.hpp"
#include "bindings.hpp"

namespace hostlink::python {
namespace {

using held_spiller = dropped_without_gil<spiller>;

void make_spiller(held_spiller* self, std::size_t window_bytes, std::size_t least_arrays,
                  int memory, int device) {
  const spiller_options options{window_bytes, least_arrays, static_cast<stash_memory>(memory),
                                device};
  new (self) held_spiller(without_gil([&] { return spiller(options); }));
}

nb::object spill_view(const held_spiller& self, nb::handle source, int device,
                      std::uintptr_t handle) {
  const array_ref& from = nb::cast<const view&>(source).array;
  return adopted(without_gil([&] { return self->spill(from, stream_of(device, handle)); }, source));
}

void spill_over(const held_spiller& self, const held_stored_array& stored, nb::handle source,
                int device, std::uintptr_t handle) {
  const array_ref& from = nb::cast<const view&>(source).array;
  without_gil([&] { self->overwrite(*stored, from, stream_of(device, handle)); }, source);
}

nb::list fetch_spilled(const held_spiller& self, const nb::list& now, const nb::list& later,
                       nb::handle allocate, int device, std::uintptr_t handle) {
  const std::vector<stored_array> arrays = stored_arrays_in(now);
  const std::vector<stored_array> next = stored_arrays_in(later);
  const device_allocator allocator = allocating_by(allocate);
  const stream_ref stream = stream_of(device, handle);
  nb::list arrived;
  for (const auto& each :
       without_gil([&] { return self->fetch(arrays, next, stream, allocator); })) {
    arrived.append(device_memory{each.memory(), device});
  }
  return arrived;
}

/// Finalizers call this, so it may run in a forked child or at exit.
void forget_spilled(const held_spiller& self, const held_stored_array& stored) {
  without_gil([&] { detail::process::clean_up([&] { self->forget(*stored); }); });
}

}  // namespace

void bind_spiller(nb::module_& module) {
  module.attr("spill_window_bytes") = spiller_options().window_bytes;
  module.attr("piece_bytes") = detail::tuning::stepped_piece_bytes;
  nb::class_<held_spiller>(module, "Spiller")
      .def("__init__", make_spiller)
      .def("spill", spill_view)
      .def("overwrite", spill_over)
      .def("fetch", fetch_spilled)
      .def("forget", forget_spilled)
      .def("wait", [](const held_spiller& self) { without_gil([&] { self->wait(); }); });
}

}  // namespace hostlink::python
