#include <nanobind/stl/vector.h>

#include <list>
#include <utility>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

using held_streamer = dropped_without_gil<streamer>;

/// The leases of one operation. Python's `with` enters and leaves it with no Python code, so no
/// interrupt can come between the operation and the release.
class lease_scope {
 public:
  lease_scope() = default;
  lease_scope(const lease_scope&) = delete;
  lease_scope& operator=(const lease_scope&) = delete;
  ~lease_scope() = default;

  /// Empty if the leases that are held leave no room for the group.
  std::optional<std::uintptr_t> acquire(const held_streamer& from, std::size_t group,
                                        std::size_t index, int device, std::uintptr_t handle) {
    try {
      const group_lease& lease = *leases_.emplace_back(
          without_gil([&] { return from->acquire(group, stream_of(device, handle)); }));
      if (index >= lease.arrays().size()) throw nb::index_error();
      return reinterpret_cast<std::uintptr_t>(lease.arrays()[index].data());
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_device_memory) throw;
      return std::nullopt;
    }
  }

  void release() { leases_.clear(); }

 private:
  std::list<dropped_without_gil<group_lease>> leases_;
};

void make_streamer(held_streamer* self, const nb::list& sources, const view& buffer, int device,
                   std::uintptr_t handle) {
  std::vector<array_group> groups;
  for (const nb::handle each : sources) {
    const std::vector<stored_array> arrays = stored_arrays_in(each);
    groups.emplace_back(arrays.begin(), arrays.end());
  }
  const std::shared_ptr<std::byte> memory(
      owner_of(buffer.owner), static_cast<std::byte*>(const_cast<void*>(buffer.array.data())));
  const streamer_options options{
      .device_budget = buffer.array.size_bytes(),
      .keep_resident = false,
      .stream = stream_of(device, handle),
      .allocator = [&](std::span<const array_ref>, int) { return std::vector{memory}; }};
  new (self) held_streamer(without_gil([&] { return streamer(std::move(groups), options); }));
}

nb::tuple report_of(const held_streamer& self) {
  const streamer_report report = without_gil([&] { return self->report(); });
  return nb::make_tuple(report.moved_bytes, report.late_fetches, report.stalled_seconds,
                        static_cast<int>(report.limit));
}

}  // namespace

void bind_streamer(nb::module_& module) {
  module.attr("streamed_alignment") = streamed_alignment;
  module.def("plan_residency", [](const std::vector<std::size_t>& group_bytes, std::size_t budget) {
    const residency plan = plan_residency(group_bytes, budget);
    nb::list resident;
    for (const bool each : plan.resident) resident.append(each);
    return nb::make_tuple(resident, plan.buffer_bytes);
  });
  nb::class_<lease_scope>(module, "Leases")
      .def(nb::init<>())
      .def("acquire", &lease_scope::acquire)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](lease_scope& self, const nb::args&) { self.release(); });
  nb::class_<held_streamer>(module, "Streamer")
      .def("__init__", make_streamer)
      .def("report", report_of);
}

}  // namespace hostlink::python
