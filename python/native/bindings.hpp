// What the parts of the extension module share. hostlink/_core.pyi documents its interface.
#pragma once

#include <nanobind/nanobind.h>

#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>

#include <cstdint>
#include <string>

#include "driver/driver.hpp"
#include "gil.hpp"

namespace hostlink::python {

/// An array's description, and the object that keeps its memory alive.
struct view {
  array_ref array;
  nb::object owner;
};

/// Python gives a stream as its device and its handle.
inline detail::bound_stream stream_of(int device, std::uintptr_t handle) {
  return {device, reinterpret_cast<CUstream_st*>(handle)};  // NOLINT(performance-no-int-to-ptr)
}

/// As `os.fsdecode`.
inline nb::object decoded_path(const std::string& path) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

/// The end of the work now in a stream, until which `kept` stays alive.
transfer mark_stream(nb::handle kept, int device, std::uintptr_t handle);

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
