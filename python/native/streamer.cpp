#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

using held_streamer = dropped_without_gil<streamer>;

class held_lease {
 public:
  explicit held_lease(group_lease lease) : lease_(std::make_unique<held>(std::move(lease))) {}

  [[nodiscard]] std::uintptr_t address(std::size_t index) const {
    if (!lease_ || index >= (*lease_)->arrays().size()) throw nb::index_error();
    return reinterpret_cast<std::uintptr_t>((*lease_)->arrays()[index].data());
  }
  void release() { lease_.reset(); }

 private:
  using held = dropped_without_gil<group_lease>;

  std::unique_ptr<held> lease_;
};

array_group group_of(nb::handle sources) {
  array_group group;
  for (const nb::handle each : sources) {
    if (nb::isinstance<view>(each)) {
      group.emplace_back(nb::cast<const view&>(each).array);
    } else {
      group.emplace_back(*nb::cast<const held_stash&>(each[0]), nb::cast<std::size_t>(each[1]));
    }
  }
  return group;
}

void make_streamer(held_streamer* self, const nb::list& sources, const view& buffer, int device,
                   std::uintptr_t handle) {
  std::vector<array_group> groups;
  for (const nb::handle each : sources) groups.push_back(group_of(each));
  const std::shared_ptr<std::byte> memory(
      owner_of(buffer.owner), static_cast<std::byte*>(const_cast<void*>(buffer.array.data())));
  const streamer_options options{
      .device_budget = buffer.array.size_bytes(),
      .keep_resident = false,
      .stream = stream_of(device, handle),
      .allocator = [&](std::span<const array_ref>, int) { return std::vector{memory}; }};
  new (self) held_streamer(without_gil([&] { return streamer(std::move(groups), options); }));
}

std::optional<held_lease> acquire(const held_streamer& self, std::size_t group, int device,
                                  std::uintptr_t handle) {
  try {
    return held_lease(without_gil([&] { return self->acquire(group, stream_of(device, handle)); }));
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
    return std::nullopt;
  }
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
  nb::class_<held_lease>(module, "Lease")
      .def("address", &held_lease::address)
      .def("release", &held_lease::release);
  nb::class_<held_streamer>(module, "Streamer")
      .def("__init__", make_streamer)
      .def("acquire", acquire)
      .def("report", report_of);
}

}  // namespace hostlink::python
