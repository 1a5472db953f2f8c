// Stable memory as a framework's allocator, and its pieces by address.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <mutex>

#include "base/process.hpp"
#include "bindings.hpp"
#include "memory/stable_range.hpp"

namespace hostlink::python {
namespace {

using detail::stable_range;

struct lent_ranges {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<stable_range>> by_start;
};

lent_ranges& lent() {
  static auto* const instance = new lent_ranges;  // A framework's tensors outlive exit.
  return *instance;
}

// These two have the signatures of PyTorch's pluggable allocator, which takes null for no room.
void* allocate_stable(std::size_t bytes, int device, CUstream_st* /*stream*/) noexcept {
  void* start = nullptr;
  detail::process::clean_up([&] {
    const auto range = stable_range::make(device, bytes);
    const std::lock_guard lock(lent().mutex);
    lent().by_start.emplace(range->data(), range);
    start = range->data();
  });
  return start;
}

void free_stable(void* start, std::size_t /*bytes*/, int /*device*/,
                 CUstream_st* /*stream*/) noexcept {
  detail::process::clean_up([&] {
    std::unique_lock lock(lent().mutex);
    const auto dropped = lent().by_start.extract(start);
    lock.unlock();
  });
}

nb::list stable_ranges_on(int device) {
  nb::list found;
  for (const auto& each : stable_range::all()) {
    if (each->device() != device) continue;
    nb::list mapped;
    for (const std::span run : each->mapped_runs()) {
      const auto [begin, end] = detail::address_range::of(run.data(), run.size());
      mapped.append(nb::make_tuple(begin, end));
    }
    found.append(nb::make_tuple(each->addresses().begin, each->addresses().end, mapped));
  }
  return found;
}

void map_stable(std::uintptr_t begin, std::uintptr_t end) {
  without_gil([&] {
    if (const auto range = stable_range::at(begin)) range->map({begin, end});
  });
}

void unmap_parts(const std::vector<std::pair<std::uintptr_t, std::uintptr_t>>& pairs) {
  std::vector<detail::address_range> parts;
  parts.reserve(pairs.size());
  for (const auto& [begin, end] : pairs) parts.push_back({begin, end});
  without_gil([&] { detail::unmap_stable(parts); });
}

}  // namespace

void bind_stable(nb::module_& module) {
  module.attr("stable_allocator") =
      nb::make_tuple(reinterpret_cast<std::uintptr_t>(allocate_stable),
                     reinterpret_cast<std::uintptr_t>(free_stable));
  module.def("require_stable_memory",
             [](int device) { without_gil([&] { detail::require_stable_memory(device); }); });
  module.def("is_stable", [](std::uintptr_t address) { return !!stable_range::at(address); });
  module.def("stable_ranges", stable_ranges_on);
  module.def("map_stable", map_stable);
  module.def("unmap_stable", unmap_parts);
}

}  // namespace hostlink::python
