// What hostlink needs to know of a framework's graph captures.
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>

#include "base/process.hpp"
#include "bindings.hpp"
#include "driver/emulated/emulated_driver.hpp"

namespace hostlink::python {
namespace {

using detail::driver;

/// The unused parts of kernels' arguments hold whatever was on the stack, and an address left there
/// by another model would be taken for one that the graph uses.
[[gnu::noinline]] void clear_stack() {
  std::array<std::byte, 128 * detail::KiB> below;
  explicit_bzero(below.data(), below.size());
}

void note_capture(bool begins) {
  if (!detail::process::usable()) return;
  without_gil([&] { driver::note_capture(begins); });
  if (begins) clear_stack();
}

std::optional<std::vector<std::uintptr_t>> captured_addresses(int device, std::uintptr_t handle) {
  std::optional<std::vector<std::uintptr_t>> found;
  // A failure of hostlink's must not end the capture.
  detail::process::clean_up([&] {
    found = driver::get().captured_addresses(driver::get().bind(stream_of(device, handle)));
  });
  return found;
}

nb::object beside_captures(int device, nb::handle action) {
  nb::object result;
  driver::get().with_device(device, [&] { result = call_python(action, nb::tuple()); });
  return result;
}

/// Begins a capture in the emulated device's legacy stream. Calling the result ends it, and gives
/// what launches the graph.
nb::object begin_emulated_capture() {
  auto& emulated = dynamic_cast<detail::emulated_driver&>(driver::get());
  const detail::bound_stream stream = emulated.bind(stream_of(0, 1));
  emulated.begin_capture(stream);
  return nb::cpp_function([&emulated, stream] {
    return nb::cpp_function([&emulated, stream, graph = emulated.end_capture(stream)] {
      without_gil([&] {
        for (const auto& node : graph) emulated.launch(stream, node);
      });
    });
  });
}

}  // namespace

void bind_graphs(nb::module_& module) {
  module.def("note_capture", note_capture);
  module.def("captured_addresses", captured_addresses);
  module.def("begin_emulated_capture", begin_emulated_capture);
  module.def("beside_captures", beside_captures);
}

}  // namespace hostlink::python
