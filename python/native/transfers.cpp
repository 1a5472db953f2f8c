// Copies from Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <hostlink/hostlink.hpp>

#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "transfer/submit.hpp"
#include "transfer/transfer_state.hpp"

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
  const std::chrono::duration<double> patience(seconds);
  const auto longest = std::chrono::nanoseconds::max();
  return settle([&] {
    return self.wait_for(patience < longest ? std::chrono::ceil<std::chrono::nanoseconds>(patience)
                                            : longest);
  });
}

bool ended(const transfer& self) {
  try {
    return settle([&] { return self.done(); });
  } catch (const error&) {
    return true;
  }
}

std::vector<array_ref> arrays_in(const nb::list& views) {
  std::vector<array_ref> arrays;
  arrays.reserve(views.size());
  for (const nb::handle each : views) arrays.push_back(nb::cast<const view&>(each).array);
  return arrays;
}

using started = std::optional<transfer>;

template <class Call>
started on_lists(const nb::list& dst_views, const nb::list& src_views, nb::handle also_kept,
                 const Call& call) {
  const std::vector<array_ref> dst = arrays_in(dst_views);
  const std::vector<array_ref> src = arrays_in(src_views);
  return without_gil([&] { return call(dst, src); },
                     nb::make_tuple(dst_views, src_views, also_kept));
}

started start(const nb::list& dst_views, const nb::list& src_views, int device,
              std::uintptr_t handle, bool will_wait) {
  const stream_ref stream = stream_of(device, handle).ref();
  return on_lists(dst_views, src_views, nb::none(),
                  [&](std::span<const array_ref> dst, std::span<const array_ref> src) -> started {
                    if (!will_wait) return copy_async(dst, src, stream, {true});
                    copy(dst, src, stream, {true});
                    return std::nullopt;
                  });
}

started start_rows(const nb::list& dst_views, const nb::list& src_views, const view* dst_index,
                   const view* src_index, std::size_t axis, int device, std::uintptr_t handle,
                   bool will_wait) {
  row_options options{.axis = axis, .convert = true, .stream = stream_of(device, handle).ref()};
  nb::list kept;
  for (const auto& [given, index] :
       {std::pair(dst_index, &options.dst_index), std::pair(src_index, &options.src_index)}) {
    if (given == nullptr) continue;
    *index = given->array;
    kept.append(given->owner);
  }
  return on_lists(dst_views, src_views, kept,
                  [&](std::span<const array_ref> dst, std::span<const array_ref> src) -> started {
                    if (!will_wait) return copy_rows_async(dst, src, options);
                    copy_rows(dst, src, options);
                    return std::nullopt;
                  });
}

void run(const nb::list& dst_views, const nb::list& src_views,
         const std::vector<std::string>& names, int device, std::uintptr_t handle,
         nb::handle progress) {
  const progress_function report = reporting_to(progress);
  on_lists(dst_views, src_views, nb::none(), [&](const auto& dst, const auto& src) -> started {
    detail::run(detail::make_batch(dst, src, {true, names}), stream_of(device, handle).ref(),
                report);
    return std::nullopt;
  });
}

started migrate(int where, const view& of, int device, std::uintptr_t handle, bool will_wait) {
  const stream_ref stream = stream_of(device, handle).ref();
  const auto call = [&]() -> started {
    if (!will_wait) return prefetch_to_async(location_of(where), range_of(of), stream);
    prefetch_to(location_of(where), range_of(of), stream);
    return std::nullopt;
  };
  return without_gil(call, of.owner);
}

}  // namespace

transfer mark_stream(nb::handle kept, int device, std::uintptr_t handle) {
  const detail::bound_stream stream = stream_of(device, handle);
  const auto mark = [&] {
    // Work that is being captured runs at times that nothing here can know.
    if (detail::driver::get().capturing(stream)) return transfer();
    const auto end = detail::mark_end(stream);
    detail::track(end, stream, {});
    return transfer(end);
  };
  return without_gil(mark, kept);
}

void bind_transfers(nb::module_& module) {
  nb::class_<transfer>(module, "Flight")
      .def("done", [](const transfer& self) { return settle([&] { return self.done(); }); })
      .def("ended", ended)
      .def("wait", [](const transfer& self) { wait_for(self, HUGE_VAL); })
      .def("wait_for", wait_for)
      .def("wait_on", [](const transfer& self, int device, std::uintptr_t handle) {
        without_gil([&] { self.wait_on(stream_of(device, handle).ref()); });
      });
  module.def("start", start);
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("start_rows", start_rows, any, any, optional, optional, any, any, any, any);
  module.def("run", run, any, any, any, any, any, optional);
  module.def("prefetch", migrate);
  module.def("keep_until", mark_stream, optional, any, any);
}

}  // namespace hostlink::python
