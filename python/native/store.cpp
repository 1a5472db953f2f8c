#include <nanobind/stl/vector.h>

#include <system_error>
#include <utility>

#include "base/machine.hpp"
#include "base/profiler_range.hpp"
#include "bindings.hpp"
#include "memory/array_memory.hpp"
#include "memory/page_reserve.hpp"
#include "store/joined_entries.hpp"
#include "store/stored_state.hpp"
#include "store/updating.hpp"
#include "store/zeros.hpp"

namespace hostlink::python {
namespace {

stash_options holding(int memory, bool pack, stream_ref stream = {}) {
  return {static_cast<stash_memory>(memory), pack, stream};
}

nb::list store_views(const nb::list& views, int memory, bool pack, int device,
                     std::uintptr_t handle, detail::page_reserve* reserve) {
  const detail::profiler_range range("hostlink store");
  const std::vector<array_ref> arrays = arrays_in(views);
  const stash_options options = holding(memory, pack, stream_of(device, handle));
  const auto hold = [&] { return detail::hold_arrays(arrays, options, reserve); };
  nb::list stored;
  for (const array_ref& values : without_gil(hold, views)) {
    stored.append(adopted(detail::stored_state::new_array(values, options)));
  }
  return stored;
}

nb::list store_views_for_updates(const nb::list& views, int memory, bool pack, int device,
                                 std::uintptr_t handle) {
  const std::vector<array_ref> arrays = arrays_in(views);
  const stash_options options = holding(memory, pack, stream_of(device, handle));
  nb::list stored;
  for (stored_array& each :
       without_gil([&] { return store_for_updates(arrays, options); }, views)) {
    stored.append(adopted(std::move(each)));
  }
  return stored;
}

/// `meanwhile` is called while the bytes move.
std::size_t update_from(const nb::list& stored, const nb::list& views, nb::handle meanwhile,
                        int memory, bool pack, int device, std::uintptr_t handle) {
  const std::vector<stored_array> arrays = stored_arrays_in(stored);
  const std::vector<array_ref> from = arrays_in(views);
  const stash_options options = holding(memory, pack, stream_of(device, handle));
  std::size_t moved = 0;
  const auto move = [&] { moved = update(arrays, from, options); };
  without_gil([&] {
    std::optional<detail::background_task> task;
    try {
      task.emplace("hostlink-update", move);
    } catch (const std::system_error&) {
      move();
      return;
    }
    with_gil([&] { call_python(meanwhile, nb::tuple()); });
    task->wait();
  });
  return moved;
}

void note_checksums_of(const nb::list& stored, const nb::list& views, int device,
                       std::uintptr_t handle) {
  const std::vector<stored_array> arrays = stored_arrays_in(stored);
  const std::vector<array_ref> twins = arrays_in(views);
  without_gil([&] { detail::note_checksums(arrays, twins, stream_of(device, handle)); });
}

void overwrite_with(const held_stored_array& self, nb::handle source, int device,
                    std::uintptr_t handle) {
  const array_ref& from = nb::cast<const view&>(source).array;
  without_gil([&] { self->overwrite(from, stream_of(device, handle)); }, source);
}

transfer read_into_allocated(const nb::list& stored, nb::handle allocate, int device,
                             std::uintptr_t handle) {
  const std::vector<stored_array> arrays = stored_arrays_in(stored);
  const device_allocator allocator = allocating_by(allocate);
  const auto allocated = [&](std::size_t /*first*/, std::span<const array_ref> forms) {
    const std::vector<device_array> made = detail::new_device_arrays(forms, device, allocator);
    return std::vector<array_ref>(made.begin(), made.end());
  };
  return without_gil([&] {
    const detail::bound_stream order = detail::driver::get().bind(stream_of(device, handle));
    return detail::read_in_batches(arrays, allocated, order, detail::caller::goes_on);
  });
}

}  // namespace

nb::object adopted(stored_array array) {
  return nb::cast(new held_stored_array(std::move(array)), nb::rv_policy::take_ownership);
}

std::vector<stored_array> stored_arrays_in(nb::handle list) {
  std::vector<stored_array> arrays;
  for (const nb::handle each : list) arrays.push_back(*nb::cast<const held_stored_array&>(each));
  return arrays;
}

void bind_store(nb::module_& module) {
  nb::class_<held_stored_array>(module, "StoredArray")
      .def("__init__",
           [](held_stored_array* self, const view& entry, int memory, bool pack) {
             new (self) held_stored_array(stored_array(entry.array, holding(memory, pack)));
           })
      .def_prop_ro("form",
                   [](const held_stored_array& self) { return view{self->form(), nb::none()}; })
      .def("values",
           [](const held_stored_array& self) {
             return view{without_gil([&] { return self->values(); }), nb::none()};
           })
      .def("clone",
           [](const held_stored_array& self) {
             return adopted(without_gil([&] { return self->clone(); }));
           })
      .def("overwrite", overwrite_with);
  nb::class_<detail::page_reserve>(module, "PageReserve")
      .def(nb::init<>())
      .def("fill",
           [](detail::page_reserve& self, std::size_t bytes, int device) {
             without_gil([&] { self.fill(bytes, detail::driver::get().traits(device).numa_node); });
           })
      .def("close", [](detail::page_reserve& self) { without_gil([&] { self.clear(); }); });
  const auto any = nb::arg();
  module.def("store", store_views, any, any, any, any, any, nb::arg() = nb::none());
  module.def("store_for_updates", store_views_for_updates);
  module.def("store_zeros", [](const view& like) {
    return adopted(stored_array(detail::zeros_like(like.array)));
  });
  module.def("joined_entries", [](const nb::list& views, std::size_t rows) {
    const std::optional<array_ref> joined = detail::joined_entries(arrays_in(views), rows);
    return joined ? std::optional(view{*joined, nb::none()}) : std::nullopt;
  });
  module.def("update", update_from);
  module.def("note_checksums", note_checksums_of);
  module.def("read_as_allocated", read_into_allocated);
  module.def("usage_of", [](const nb::list& stored) {
    const std::vector<stored_array> arrays = stored_arrays_in(stored);
    const store_usage usage = without_gil([&] { return usage_of(arrays); });
    return nb::make_tuple(usage.held_bytes, usage.pinned_bytes);
  });
  module.def("available_memory", [] { return detail::available_memory(); });
}

}  // namespace hostlink::python
