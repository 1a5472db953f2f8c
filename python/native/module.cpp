#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <array>

#include "bindings.hpp"
#include "driver/driver.hpp"

namespace hostlink::python {
namespace {

const char* name_of(errc code) {
  constexpr std::array names{"invalid_argument",
                             "no_device",
                             "out_of_device_memory",
                             "out_of_pinned_memory",
                             "capturing",
                             "cuda",
                             "device_fault",
                             "process_state",
                             "out_of_range",
                             "bad_file",
                             "io",
                             "overflow",
                             "unsupported",
                             "out_of_host_memory"};
  return names.at(static_cast<std::size_t>(code) - 1);
}

/// A message may quote a path or a file's bytes, which need not be UTF-8.
nb::object message_of(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::object exception_for(const error& failure) {
  const nb::object message = message_of(failure.what());
  if (dynamic_cast<const type_error*>(&failure) != nullptr)
    return nb::handle(PyExc_TypeError)(message);
  switch (failure.code()) {
    case errc::invalid_argument:
    case errc::bad_file:
    case errc::overflow:
      return nb::handle(PyExc_ValueError)(message);
    case errc::out_of_range:
      return nb::handle(PyExc_IndexError)(message);
    case errc::io: {
      const auto& of_file = dynamic_cast<const file_error&>(failure);
      return nb::handle(PyExc_OSError)(of_file.os_error(), message_of(of_file.cause()),
                                       decoded_path(of_file.path()));
    }
    default:
      return nb::module_::import_("hostlink._base.error")
          .attr("Error")(message, name_of(failure.code()), failure.cuda_status());
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    try {
      std::rethrow_exception(thrown);
    } catch (const detail::interrupted& stop) {
      std::rethrow_exception(stop.cause);
    }
  } catch (nb::python_error& raised) {
    raised.restore();
  } catch (const error& failure) {
    const nb::object instance = exception_for(failure);
    PyErr_SetObject(instance.type().ptr(), instance.ptr());
  }
}

void release_ended() {
  if (detail::any_in_flight()) without_gil(detail::release_ended);
  drop_released();
}

void enter() {
  static bool started = false;  // Guarded by the GIL.
  if (!started) without_gil([] { detail::driver::get(); });
  started = true;
  detail::driver::get();  // It throws in a forked child.
  release_ended();
}

}  // namespace
}  // namespace hostlink::python

NB_MODULE(_core, module) {  // NOLINT: the macro's own names and parameters.
  using namespace hostlink;
  using namespace hostlink::python;
  // Arrays in flight at exit are kept on purpose, since workers may still be in them.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  module.attr("version") = HOSTLINK_VERSION;
  module.def("enter", enter);
  module.def("emulated", emulated);
  module.def("parse_size", parse_size);
  module.def(
      "configure",
      [](std::optional<int> threads, std::optional<std::size_t> pinned_limit,
         std::optional<bool> kernels, std::optional<std::string_view> storage) {
        config changes{threads, pinned_limit, kernels};
        if (storage) changes.gpudirect_storage = parse_storage_mode(*storage, "gpudirect_storage");
        without_gil([&] { configure(changes); });
        release_ended();
      },
      nb::arg("threads").none(), nb::arg("pinned_limit").none(), nb::arg("kernels").none(),
      nb::arg("gpudirect_storage").none());

  bind_views(module);
  bind_memory(module);
  bind_dlpack(module);
  bind_files(module);
  bind_pipeline(module);
  bind_saving(module);
  bind_stable(module);
  bind_graphs(module);
  bind_stash(module);
  bind_store(module);
  bind_row_cache(module);
  bind_spiller(module);
  bind_streamer(module);
  bind_resize_guard(module);
  bind_emulated_allocator(module);
  bind_streams(module);
  bind_tensors(module);
  bind_transfers(module);
  bind_unified(module);
}
