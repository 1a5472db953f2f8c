#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "api/front_end.hpp"
#include "base/process.hpp"
#include "base/tuning.hpp"
#include "bindings.hpp"
#include "driver/driver.hpp"
#include "memory/array_memory.hpp"
#include "memory/pinned_pool.hpp"

namespace hostlink::python {
namespace {

byte_array host_bytes(std::size_t bytes) {
  const auto memory = without_gil([&] { return detail::new_host_array(bytes); });
  return adopt(memory, memory.get(), bytes);
}

/// A NumPy array over a new buffer whose making and release may both wait for the device.
template <class Buffer, class Make>
byte_array adopt_new(const Make& make) {
  auto made = without_gil([&] { return std::make_unique<Buffer>(make()); });
  const std::span bytes = made->span();
  return adopt({made.release(), [](Buffer* held) { without_gil([&] { delete held; }); }},
               bytes.data(), bytes.size());
}

void bind_buffers(nb::module_& module) {
  using managed = managed_buffer<std::byte>;
  using shared = shared_buffer<std::byte>;
  module.def("managed_bytes", [](std::size_t bytes, int device, int pattern) {
    return adopt_new<managed>(
        [&] { return managed(bytes, {device, static_cast<recipe>(pattern)}); });
  });
  module.def("shared_bytes", [](std::size_t bytes, bool pin) {
    return adopt_new<shared>([&] { return shared(bytes, {pin}); });
  });
  module.def("open_shared", [](const std::string& handle, bool pin) {
    return adopt_new<shared>([&] { return shared::open(handle, {pin}); });
  });
  module.def("find_shared", [](const view& of) {
    return nb::make_tuple(share(of.array.data()), shared_offset(of.array.data()));
  });
}

device_memory allocate_device(int device, std::size_t bytes) {
  device_memory memory{nullptr, device};
  if (bytes > 0) without_gil([&] { memory.bytes = detail::new_device_array(device, bytes); });
  return memory;
}

std::vector<device_memory> allocate_slab(int device, const nb::list& views) {
  const std::vector<array_ref> forms = arrays_in(views);
  std::vector<device_memory> memories;
  for (const device_array& each :
       without_gil([&] { return detail::new_device_arrays(forms, device, {}); })) {
    memories.push_back({each.memory(), device});
  }
  return memories;
}

/// Keeps an array alive for as long as it is pinned.
class pinned_array {
 public:
  explicit pinned_array(const view& of) : owner_(of.owner) {
    const memory_range hull = of.array;
    without_gil([&] { guard_ = pin_guard(hull.data, hull.bytes); });
  }
  pinned_array(const pinned_array&) = delete;
  pinned_array& operator=(const pinned_array&) = delete;
  ~pinned_array() { close(); }  // NOLINT(bugprone-exception-escape): unpinning never throws.

  void close() {
    const nb::object owner = std::move(owner_);
    pin_guard guard = std::move(guard_);
    without_gil([&] { guard = {}; });
  }

 private:
  nb::object owner_;
  pin_guard guard_;
};

/// Memory may be dropped on any thread, with or without the GIL, and while an exception unwinds.
bool captures_no_graph() {
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return false;
  bool answer = false;
  with_gil([&] {
    const nb::error_scope kept_exception;
    try {
      const nb::object ask = nb::module_::import_("hostlink._arrays.registry").attr("capturing");
      answer = !nb::cast<bool>(call_python(ask, nb::tuple()));
    } catch (const nb::python_error&) {
      answer = false;  // As while the interpreter shuts down.
    }
  });
  return answer;
}

/// A framework may drop the array with a copy of its own still queued, as `non_blocking` leaves
/// one.
byte_array pinned_bytes(std::size_t bytes, bool write_combined, std::optional<int> requested) {
  const bool may_ask_device = captures_no_graph();
  const auto memory = without_gil([&] {
    detail::pinned_pool& pool = detail::pinned_pool::get();
    const int device = detail::driver::get().choose_device(requested);
    if (may_ask_device) pool.reclaim(false);
    return std::shared_ptr<void>(
        pool.allocate(bytes, {write_combined, device}), [=, &pool](void* block) {
          detail::process::clean_up([&] { pool.release_after_device(block, bytes, device); });
        });
  });
  return adopt(memory, static_cast<std::byte*>(memory.get()), bytes);
}

nb::dict statistics() {
  const pool_statistics stats = without_gil(pool_stats);
  nb::dict result;
  result["in_use"] = stats.in_use;
  result["deferred"] = stats.deferred;
  result["cached"] = stats.cached;
  result["registered"] = stats.registered;
  result["staging"] = stats.staging;
  result["limit"] = stats.limit;
  result["recycled_host"] = stats.recycled_host;
  result["recycled_device"] = stats.recycled_device;
  return result;
}

}  // namespace

device_allocator allocating_by(nb::handle allocate) {
  return [allocate](std::span<const array_ref> forms, int /*device*/) {
    std::vector<std::shared_ptr<std::byte>> memory;
    with_gil([&] {
      const nb::object made = call_python(allocate, nb::make_tuple(views_of(forms, nb::none())));
      if (made.is_none()) return;
      const detail::memory_owner owner = owner_of(made);
      for (const array_ref& each : arrays_in(nb::cast<nb::list>(made))) {
        memory.emplace_back(owner, static_cast<std::byte*>(const_cast<void*>(each.data())));
      }
    });
    if (memory.empty()) throw error(errc::out_of_device_memory, "The device is out of memory.");
    return memory;
  };
}

byte_array adopt(std::shared_ptr<void> owner, void* data, std::size_t bytes) {
  const nb::capsule keeper(new std::shared_ptr<void>(std::move(owner)), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<void>*>(held);
  });
  return {data, {bytes}, keeper};
}

void bind_memory(nb::module_& module) {
  module.attr("min_host_bytes") = detail::tuning::min_recycled_host_bytes;
  module.attr("exchange_bytes") = detail::tuning::exchange_bytes;
  module.attr("module_batch_bytes") = detail::tuning::module_batch_bytes;
  module.attr("background_free_bytes") = detail::tuning::background_free_bytes;
  module.attr("budget_percent") = detail::tuning::budget_percent;
  module.attr("offload_batch_bytes") = detail::tuning::offload_batch_bytes;
  module.attr("recycled_blocks") = detail::tuning::recycled_blocks;
  module.def("free_bytes", [](int device) {
    return without_gil([&] { return detail::driver::get().free_bytes(device); });
  });
  module.def("recycled_host_bound", detail::recycled_host_bound);
  module.def("prefer_huge_pages", [](std::uintptr_t address, std::size_t bytes) {
    auto* start = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    without_gil([&] { detail::prepare_host_array({start, bytes}); });
  });
  module.def("discard_pages", [](std::uintptr_t address, std::size_t bytes) {
    auto* start = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    without_gil([&] { detail::discard_host_array({start, bytes}); });
  });
  detail::free_lazily_when(captures_no_graph);
  bind_buffers(module);
  module.def("host_bytes", host_bytes);
  module.def("pinned_bytes", pinned_bytes, nb::arg(), nb::arg(), nb::arg().none());
  module.def("kind_of", [](const view& of) { return to_string(kind_of(of.array)); });
  nb::class_<device_memory>(module, "DeviceMemory")
      .def_prop_ro("address",
                   [](const device_memory& self) { return detail::address_of(self.bytes.get()); })
      .def_ro("device", &device_memory::device);
  module.def("allocate_device", allocate_device);
  module.def("allocate_slab", allocate_slab);
  nb::class_<pinned_array>(module, "Pin")
      .def(nb::init<const view&>())
      .def("close", &pinned_array::close);
  module.def("pool_stats", statistics);
  module.def("trim", [] { return without_gil(trim); });
  module.def("trim_host", [] { return without_gil(detail::trim_recycled_host); });
  module.def("trim_device", [] {
    without_gil([] {
      detail::trim_device_snapshot();
      detail::trim_recycled_device();
    });
  });
}

}  // namespace hostlink::python
