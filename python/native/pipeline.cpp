#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <hostlink/pipeline.hpp>

#include <vector>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

/// For each operand, its memory and its number of rows. The memory is borrowed for the one call.
nb::list borrowed(std::span<const array_ref> parts, int device) {
  nb::list result;
  for (const array_ref& part : parts) {
    auto* data = static_cast<std::byte*>(const_cast<void*>(part.data()));
    result.append(
        nb::make_tuple(device_memory{{std::shared_ptr<void>(), data}, device}, part.shape()[0]));
  }
  return result;
}

pipeline_report run_pipeline(const nb::callable& body, const nb::list& views,
                             const std::vector<int>& uses, int device, std::uintptr_t handle,
                             std::optional<std::size_t> budget,
                             std::optional<std::size_t> chunk_rows, std::size_t halo,
                             bool zero_copy, nb::handle progress, nb::handle written) {
  std::vector<operand> operands;
  for (const nb::handle each : views) {
    operands.push_back(
        {nb::cast<const view&>(each).array, static_cast<operand_use>(uses.at(operands.size()))});
  }
  pipeline_options options{.device = device,
                           .chunk_rows = chunk_rows,
                           .halo = halo,
                           .zero_copy = zero_copy,
                           .stream = stream_of(device, handle)};
  options.device_budget = budget.value_or(options.device_budget);
  options.progress = reporting_to(progress);
  const auto call_body = [&](const chunk& rows, std::span<const array_ref> parts) {
    with_gil([&] {
      call_python(body, nb::make_tuple(rows.offset, rows.size, rows.halo_before, rows.halo_after,
                                       detail::address_of(rows.stream), borrowed(parts, device)));
    });
  };
  pipeline_report report;
  writing(written, options.stream, views,
          [&](auto&) { report = pipeline(options).run_any(call_body, operands); });
  return report;
}

nb::list timeline_of(const pipeline_report& report) {
  nb::list intervals;
  for (const auto& each : report.timeline) {
    intervals.append(
        nb::make_tuple(to_string(each.what), each.chunk, each.rows, each.start, each.seconds));
  }
  return intervals;
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  using report = pipeline_report;
  nb::class_<report>(module, "PipelineReport",
                     "What a pipeline's run did, by the device's clock. Times are in seconds.")
      .def_ro("seconds", &report::seconds)
      .def_ro("upload_seconds", &report::upload_seconds)
      .def_ro("compute_seconds", &report::compute_seconds)
      .def_ro("download_seconds", &report::download_seconds)
      .def_ro("rows", &report::rows)
      .def_ro("uploaded_bytes", &report::uploaded_bytes)
      .def_ro("downloaded_bytes", &report::downloaded_bytes)
      .def_ro("chunks", &report::chunks)
      .def_ro("chunk_rows", &report::chunk_rows)
      .def_ro("depth", &report::depth)
      .def_ro("device_bytes", &report::device_bytes)
      .def_ro("emulated", &report::emulated)
      .def_prop_ro("timeline", timeline_of)
      .def_prop_ro("bottleneck", [](const report& self) { return to_string(self.bottleneck()); })
      .def_prop_ro("floor_seconds", &report::floor_seconds)
      .def_prop_ro("overlap", &report::overlap)
      .def("trace_json", &report::trace_json)
      .def("__repr__", &report::summary);
  module.def("run_pipeline", run_pipeline, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace hostlink::python
