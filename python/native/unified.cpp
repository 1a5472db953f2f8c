// Traits, advice, and views of host memory.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <hostlink/hostlink.hpp>

#include <utility>
#include <vector>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

nb::dict described(std::optional<int> device) {
  const device_traits& traits = traits_of(device);
  nb::dict fields;
  fields["name"] = traits.name;
  fields["pci_bus_id"] = traits.pci_bus_id;
  fields["numa_node"] = traits.numa_node;
  fields["paradigm"] = to_string(traits.paradigm);
  fields["managed_memory"] = traits.managed_memory;
  fields["direct_host_access"] = traits.direct_host_access;
  fields["host_atomics"] = traits.host_atomics;
  fields["copy_engines"] = traits.copy_engines;
  fields["host_mapping"] = traits.host_mapping;
  fields["host_registration"] = traits.host_registration;
  fields["read_only_registration"] = traits.read_only_registration;
  fields["peers"] = nb::tuple(nb::cast(traits.peers));
  fields["gpudirect_rdma"] = traits.gpudirect_rdma;
  fields["gpudirect_storage"] = traits.gpudirect_storage;
  return fields;
}

/// A framework may hold it through DLPack, and let go of it on any thread.
struct held_view {
  detail::memory_owner owner;
  std::shared_ptr<const detail::host_view> mapped;
};

nb::tuple view_host(const view& of, int device) {
  const array_ref& array = of.array;
  if (array.size() == 0) return nb::make_tuple(device_memory{nullptr, device}, false);
  if (!array.is_row_major() || array.byte_order() != std::endian::native) {
    throw error(
        errc::invalid_argument,
        "Only a contiguous, row-major array in the host's byte order can be viewed. View the array "
        "that this one is part of, or use to_device.");
  }
  const auto held = std::make_shared<held_view>();
  held->owner = owner_of(of.owner);
  without_gil([&] {
    held->mapped =
        detail::view_host(array.data(), array.size_bytes(), !array.read_only(), {device});
  });
  return nb::make_tuple(
      device_memory{{held, static_cast<std::byte*>(held->mapped->on_device)}, device},
      held->mapped->atomics);
}

}  // namespace

void bind_unified(nb::module_& module) {
  module.def("device_count", [] { return without_gil(device_count); });
  module.def("traits_of", described, nb::arg().none());
  module.def("advise", [](const view& of, int what, int where) {
    return without_gil(
        [&] { return advise(of.array, static_cast<advice>(what), location_of(where)); });
  });
  module.def("remove_advice", [](const view& of, int what, int where) {
    return without_gil(
        [&] { return remove_advice(of.array, static_cast<advice>(what), location_of(where)); });
  });
  module.def("apply_recipe", [](const view& of, int pattern, int device) {
    return without_gil([&] { return advise(of.array, static_cast<recipe>(pattern), device); });
  });
  module.def("view_host", view_host);
  module.def("drop_released", drop_released);
}

}  // namespace hostlink::python
