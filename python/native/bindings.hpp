// What the parts of the extension module share. hostlink/_core.pyi documents its interface.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>

#include <cstdint>
#include <exception>
#include <string>

#include "driver/driver.hpp"

namespace hostlink::python {

namespace nb = nanobind;

/// An array's description, and the object that keeps its memory alive.
struct view {
  array_ref array;
  nb::object owner;
};

/// Python gives a stream as its device and its handle.
inline detail::bound_stream stream_of(int device, std::uintptr_t handle) {
  return {device, reinterpret_cast<CUstream_st*>(handle)};  // NOLINT(performance-no-int-to-ptr)
}

/// Calls a function that takes the GIL. An interpreter that is shutting down ends a daemon thread
/// there by unwinding it, which would drop references without the GIL. The thread stays here
/// instead, as from Python 3.14 on it does anyway.
template <class Take>
auto take_gil(const Take& take) {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

template <class Action>
std::exception_ptr failure_of(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Runs `action`, which may block and touches no Python object, with the GIL released.
template <class Action>
void without_gil(const Action& action) {
  PyThreadState* thread = PyEval_SaveThread();
  const std::exception_ptr failure = failure_of(action);
  take_gil([&] { PyEval_RestoreThread(thread); });
  if (failure) std::rethrow_exception(failure);
}

/// Calls back into Python from inside `without_gil`.
template <class Action>
void with_gil(const Action& action) {
  const PyGILState_STATE state = take_gil(PyGILState_Ensure);
  const std::exception_ptr failure = failure_of(action);
  PyGILState_Release(state);
  if (failure) std::rethrow_exception(failure);
}

/// Calls `progress`, unless that is None, from inside `without_gil`, and lets Ctrl-C in. The handle
/// must outlive the result.
inline progress_function reporting_to(nb::handle progress) {
  return [progress](std::size_t done, std::size_t total) {
    with_gil([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!progress.is_none()) progress(done, total);
    });
  };
}

/// As `os.fsdecode`.
inline nb::object decoded_path(const std::string& path) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

/// Drops the references of transfers that have ended.
void release_ended_transfers();
/// The same for views of host memory that are gone.
void release_dropped_views();

/// The bytes that an array lies among.
memory_range range_of(const view& of);

/// Python gives the host as -1.
inline location location_of(int device) {
  return device < 0 ? location::host() : location::device(device);
}

void bind_views(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_files(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_unified(nb::module_& module);

}  // namespace hostlink::python
