// Copies from Python.
#include <chrono>
#include <cmath>
#include <utility>

#include "api/front_end.hpp"
#include "bindings.hpp"

namespace hostlink::python {
namespace {

/// Asks `question` of a transfer. Once that is over, its arrays are let go.
template <class Question>
bool settle(const Question& is_over) {
  return without_gil([&] {
    const bool over = is_over();
    if (over) detail::release_ended();
    return over;
  });
}

bool wait_for(const transfer& self, double seconds) {
  return settle([&] { return self.wait_for(duration_of(seconds)); });
}

bool ended(const transfer& self) {
  try {
    return settle([&] { return self.done(); });
  } catch (const error&) {
    return true;
  }
}

using started = std::optional<transfer>;

template <bool Waits>
started copy_lists(const nb::list& dst_views, const nb::list& src_views, int device,
                   std::uintptr_t handle, bool convert, nb::handle written, nb::handle progress) {
  const std::vector<array_ref> dst = arrays_in(dst_views);
  const std::vector<array_ref> src = arrays_in(src_views);
  const stream_ref stream = stream_of(device, handle);
  const copy_options options{convert, reporting_to(progress)};
  return writing(written, stream, nb::make_tuple(dst_views, src_views), [&](started& result) {
    if constexpr (Waits) {
      copy(std::span(dst), std::span(src), stream, options);
    } else {
      result = copy_async(std::span(dst), std::span(src), stream, options);
    }
  });
}

/// `dst` is new, and has the shape and type of `src`. Checking that again would show on a small
/// copy.
void copy_to_new(nb::handle dst, nb::handle src, int device, std::uintptr_t handle) {
  const array_ref& to = nb::cast<const view&>(dst).array;
  const array_ref& from = nb::cast<const view&>(src).array;
  const stream_ref stream = stream_of(device, handle);
  const bool same_bytes = to.is_row_major() && from.is_row_major() && !from.in_file() &&
                          to.byte_order() == from.byte_order();
  const auto copy_it = [&] {
    same_bytes ? copy(const_cast<void*>(to.data()), from.data(), to.size_bytes(), stream)
               : copy(to, from, stream);
  };
  without_gil(copy_it, nb::make_tuple(dst, src));
}

template <bool Waits>
started copy_some_rows(const nb::list& dst_views, const nb::list& src_views, nb::handle dst_index,
                       nb::handle src_index, std::size_t axis, int device, std::uintptr_t handle,
                       bool convert, nb::handle written) {
  const auto given = [](nb::handle index) {
    return index.is_none() ? std::nullopt : std::optional(nb::cast<const view&>(index).array);
  };
  const std::vector<array_ref> dst = arrays_in(dst_views);
  const std::vector<array_ref> src = arrays_in(src_views);
  const row_options options{given(dst_index), given(src_index), axis, convert,
                            stream_of(device, handle)};
  const nb::tuple kept = nb::make_tuple(dst_views, src_views, dst_index, src_index);
  return writing(written, options.stream, kept, [&](started& result) {
    if constexpr (Waits) {
      copy_rows(dst, src, options);
    } else {
      result = copy_rows_async(dst, src, options);
    }
  });
}

void gather_rows(const nb::list& table_views, const view& index, std::size_t axis,
                 std::optional<int> type, int device, std::uintptr_t handle, nb::handle allocate) {
  const std::vector<array_ref> tables = arrays_in(table_views);
  const gather_options options{device, axis, type_of(type), stream_of(device, handle),
                               allocating_by(allocate)};
  without_gil([&] { return gather(tables, index.array, options).size(); },
              nb::make_tuple(table_views, index.owner));
}

/// The end of the work now in a stream, until which `kept` stays alive.
transfer mark(nb::handle kept, stream_ref stream) {
  return without_gil([&] { return detail::track_stream(stream); }, kept);
}

}  // namespace

void report_stopped(nb::handle written, stream_ref stream) {
  started rest;
  try {
    rest = mark({}, stream);
  } catch (const error&) {
    rest.reset();  // A stream that is gone writes nothing more.
  }
  call_python(written, nb::make_tuple(rest));
}

void bind_transfers(nb::module_& module) {
  nb::class_<transfer>(module, "Transfer")
      .def("done", [](const transfer& self) { return settle([&] { return self.done(); }); })
      .def("ended", ended)
      .def("wait", [](const transfer& self) { wait_for(self, HUGE_VAL); })
      .def("wait_for", wait_for)
      .def("wait_on", [](const transfer& self, int device, std::uintptr_t handle) {
        without_gil([&] { self.wait_on(stream_of(device, handle)); });
      });
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  for (const auto& [name, call] :
       {std::pair("copy", &copy_lists<true>), std::pair("copy_async", &copy_lists<false>)}) {
    module.def(name, call, any, any, any, any, nb::arg("convert") = true,
               nb::arg("written") = nb::none(), nb::arg("progress") = nb::none());
  }
  for (const auto& [name, call] : {std::pair("copy_rows", &copy_some_rows<true>),
                                   std::pair("copy_rows_async", &copy_some_rows<false>)}) {
    module.def(name, call, any, any, optional, optional, any, any, any, any, any);
  }
  module.def("copy_one", copy_to_new);
  module.def("gather", gather_rows, any, any, any, optional, any, any, any);
  module.def("prefetch_to", [](int where, const view& of, int device, std::uintptr_t handle) {
    without_gil([&] { prefetch_to(location_of(where), of.array, stream_of(device, handle)); },
                of.owner);
  });
  module.def("prefetch_to_async", [](int where, const view& of, int device, std::uintptr_t handle) {
    return without_gil(
        [&] { return prefetch_to_async(location_of(where), of.array, stream_of(device, handle)); },
        of.owner);
  });
  module.def(
      "keep_until",
      [](nb::handle kept, int device, std::uintptr_t handle) {
        return mark(kept, stream_of(device, handle));
      },
      optional, any, any);
}

}  // namespace hostlink::python
