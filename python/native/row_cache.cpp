#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <utility>

#include "base/tuning.hpp"
#include "bindings.hpp"

namespace hostlink::python {
namespace {

using row_request = std::tuple<const held_stored_array*, std::int64_t, bool>;

void make_cache(held_row_cache* self, const std::vector<row_request>& requests,
                std::size_t capacity, nb::handle allocate, int device, std::uintptr_t handle) {
  std::vector<cached_array> arrays;
  arrays.reserve(requests.size());
  for (const auto& [stored, rows, keep] : requests) arrays.push_back({**stored, rows, keep});
  const row_cache_options options{.capacity = capacity,
                                  .stream = stream_of(device, handle),
                                  .allocator = allocating_by(allocate)};
  new (self) held_row_cache{
      dropped_without_gil(without_gil([&] { return row_cache(arrays, options); })), arrays};
}

/// Room for so many rows of one of the cache's arrays.
array_ref rows_at(const held_row_cache& self, std::size_t array, std::uintptr_t address,
                  std::optional<std::int64_t> count) {
  const cached_array& of = self.arrays.at(array);
  const auto size = static_cast<std::int64_t>(of.stored.form().size());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(address),
          of.stored.form().type(),
          {count ? *count * (size / of.rows.value_or(1)) : size}};
}

void fetch(const held_row_cache& self, std::size_t array, const view& indices, std::uintptr_t into,
           bool keep_places, bool count_from_end, bool skip_out_of_range, int device,
           std::uintptr_t handle) {
  const auto count = static_cast<std::int64_t>(indices.array.size());
  const array_ref room =
      rows_at(self, array, into, keep_places ? std::nullopt : std::optional(count));
  without_gil([&] {
    self.cache->fetch(array, indices.array, room, stream_of(device, handle),
                      {keep_places, count_from_end, skip_out_of_range});
  });
}

void fetch_range(const held_row_cache& self, std::size_t array, std::int64_t first_row,
                 std::int64_t count, std::uintptr_t into, int device, std::uintptr_t handle) {
  const array_ref room = rows_at(self, array, into, count);
  without_gil([&] { self.cache->fetch_range(array, first_row, room, stream_of(device, handle)); });
}

void prefetch(const held_row_cache& self, std::size_t array, const view& likely,
              std::size_t most_rows, int device, std::uintptr_t handle) {
  without_gil(
      [&] { self.cache->prefetch(array, likely.array, most_rows, stream_of(device, handle)); });
}

void join(const held_row_cache& self, int device, std::uintptr_t handle) {
  without_gil([&] { self.cache->join(stream_of(device, handle)); });
}

nb::tuple counts_of(const held_row_cache& self) {
  const row_cache_report report = without_gil([&] { return self.cache->report(); });
  return nb::make_tuple(report.wanted_bytes, report.hit_bytes, report.moved_bytes);
}

}  // namespace

void bind_row_cache(nb::module_& module) {
  module.attr("requests_for_whole_row") = detail::tuning::requests_for_whole_row;
  module.attr("prefetched_expert_bytes") = detail::tuning::prefetched_expert_bytes;
  nb::class_<held_row_cache>(module, "RowCache")
      .def("__init__", make_cache)
      .def("fetch", fetch)
      .def("fetch_range", fetch_range)
      .def("prefetch", prefetch)
      .def("join", join)
      .def("refresh",
           [](const held_row_cache& self) { without_gil([&] { self.cache->refresh(); }); })
      .def("report", counts_of)
      .def("hit_rate_with", [](const held_row_cache& self, std::size_t capacity) {
        return without_gil([&] { return self.cache->hit_rate_with(capacity); });
      });
}

}  // namespace hostlink::python
