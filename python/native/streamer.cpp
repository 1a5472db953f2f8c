#include <nanobind/stl/vector.h>

#include <algorithm>
#include <list>
#include <string>
#include <utility>

#include "bindings.hpp"
#include "driver/driver.hpp"

namespace hostlink::python {
namespace {

using held_streamer = dropped_without_gil<streamer>;
using held_step = dropped_without_gil<captured_step>;

/// The leases of one operation. Python's `with` enters and leaves it with no Python code, so no
/// interrupt can come between the operation and the release.
class lease_scope {
 public:
  lease_scope() = default;
  lease_scope(const lease_scope&) = delete;
  lease_scope& operator=(const lease_scope&) = delete;
  ~lease_scope() = default;

  /// Empty if the leases that are held leave no room for the group.
  template <class Source>
  std::optional<std::uintptr_t> acquire(const Source& from, std::size_t group, std::size_t index,
                                        int device, std::uintptr_t handle) {
    if (!take([&] { return from->acquire(group, stream_of(device, handle)); })) return std::nullopt;
    const std::span arrays = leases_.back()->arrays();
    if (index >= arrays.size()) throw nb::index_error();
    return reinterpret_cast<std::uintptr_t>(arrays[index].data());
  }

  template <class Source>
  std::optional<std::uintptr_t> lend(const Source& from, std::size_t bytes, int device,
                                     std::uintptr_t handle) {
    if (!take([&] { return from->lend(bytes, stream_of(device, handle)); })) return std::nullopt;
    return reinterpret_cast<std::uintptr_t>(leases_.back()->arrays()[0].data());
  }

  void hold_for_launch(const held_row_cache& of, int device, std::uintptr_t handle) {
    launches_.emplace_back(
        without_gil([&] { return of.cache->lease_for_launch(stream_of(device, handle)); }));
  }

  /// False while other leases hold some of the buffer.
  bool acquire_for_launch(const held_step& step, int device, std::uintptr_t handle) {
    return take([&] { return step->lease_for_launch(stream_of(device, handle)); });
  }

  void release() {
    launches_.clear();
    leases_.clear();
  }

 private:
  bool take(const auto& new_lease) {
    try {
      leases_.emplace_back(without_gil(new_lease));
      return true;
    } catch (const error& failure) {
      if (failure.code() != errc::out_of_device_memory) throw;
      return false;
    }
  }

  std::list<dropped_without_gil<group_lease>> leases_;
  std::list<dropped_without_gil<launch_lease>> launches_;
};

/// One call of a module, for whose length weights have addresses. A thread's scopes nest.
class call_scope : public lease_scope {
 public:
  static call_scope* innermost() { return of_thread(); }

  /// What the innermost of the thread's scopes that has the key has for it, or None.
  static nb::object find_exposed(nb::handle key) {
    for (const call_scope* each = of_thread(); each != nullptr; each = each->outer_) {
      if (!each->exposed.empty() && each->exposed.contains(key)) return each->exposed[key];
    }
    return nb::none();
  }

  void enter() { outer_ = std::exchange(of_thread(), this); }

  /// Overwrites some bytes of an object of PyTorch's until the scope ends.
  void patch(nb::object owner, std::uintptr_t address, const nb::bytes& with) {
    auto* place = reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
    patches_.push_back({std::move(owner), place, {place, with.size()}});
    std::copy_n(with.c_str(), with.size(), place);
  }

  void leave() {
    of_thread() = outer_;
    for (; !patches_.empty(); patches_.pop_back()) {
      std::ranges::copy(patches_.back().before, patches_.back().place);
    }
    release();
    exposed.clear();
  }

  nb::dict exposed;

 private:
  struct patched {
    nb::object owner;
    char* place;
    std::string before;
  };

  static call_scope*& of_thread() {
    thread_local call_scope* instance = nullptr;
    return instance;
  }

  call_scope* outer_ = nullptr;
  std::vector<patched> patches_;
};

/// False if the device runs no kernels of hostlink's.
bool add_checksum(const view& bytes, const view& sum, int device, std::uintptr_t handle) {
  return without_gil([&] {
    detail::driver& gpu = detail::driver::get();
    if (!gpu.may_launch(device)) return false;
    gpu.add_checksum(gpu.bind(stream_of(device, handle)),
                     {static_cast<const std::byte*>(bytes.array.data()), bytes.array.size_bytes()},
                     static_cast<std::uint64_t*>(const_cast<void*>(sum.array.data())));
    return true;
  });
}

/// Python gives an array of the row cache as its index there.
streamed_array streamed(nb::handle array, nb::handle cache) {
  if (!nb::isinstance<nb::int_>(array)) return *nb::cast<const held_stored_array&>(array);
  return {*nb::cast<const held_row_cache&>(cache).cache, nb::cast<std::size_t>(array)};
}

void make_streamer(held_streamer* self, const nb::list& sources, nb::handle cache,
                   const view& buffer, int device, std::uintptr_t handle) {
  std::vector<array_group> groups;
  for (const nb::handle each : sources) {
    array_group& group = groups.emplace_back();
    for (const nb::handle array : each) group.push_back(streamed(array, cache));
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
      .def("acquire", &lease_scope::acquire<held_streamer>)
      .def("acquire", &lease_scope::acquire<held_step>)
      .def("lend", &lease_scope::lend<held_streamer>)
      .def("lend", &lease_scope::lend<held_step>)
      .def("hold_for_launch", &lease_scope::hold_for_launch)
      .def("acquire_for_launch", &lease_scope::acquire_for_launch)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](lease_scope& self, const nb::args&) { self.release(); });
  nb::class_<call_scope, lease_scope>(module, "CallScope")
      .def(nb::init<>())
      .def_ro("exposed", &call_scope::exposed)
      .def("patch", &call_scope::patch)
      .def("__enter__",
           [](nb::object self) {
             nb::cast<call_scope&>(self).enter();
             return self;
           })
      .def("__exit__", [](call_scope& self, const nb::args&) { self.leave(); });
  module.def("innermost_scope", &call_scope::innermost, nb::rv_policy::reference);
  module.def("exposure_of", &call_scope::find_exposed);
  module.def("add_checksum", add_checksum);
  nb::class_<held_step>(module, "CapturedStep")
      .def("__init__",
           [](held_step* self, const held_streamer& source) {
             new (self) held_step(without_gil([&] { return captured_step(*source); }));
           })
      .def("is_current",
           [](const held_step& self) { return without_gil([&] { return self->is_current(); }); });
  nb::class_<held_streamer>(module, "Streamer")
      .def("__init__", make_streamer, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("report", report_of);
}

}  // namespace hostlink::python
