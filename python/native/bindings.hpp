// What the parts of the extension module share. hostlink/_core.pyi documents its interface.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <hostlink/hostlink.hpp>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gil.hpp"

namespace hostlink::python {

/// An array's description, and the object that keeps its memory alive.
struct view {
  array_ref array;
  nb::object owner;
};

/// What a `hostlink.Array` and its DLPack exports share. Null for an empty array.
struct device_memory {
  std::shared_ptr<std::byte> bytes;
  int device = 0;
};

using held_stored_array = dropped_without_gil<stored_array>;

struct held_row_cache {
  dropped_without_gil<row_cache> cache;
  std::vector<cached_array> arrays;
};

std::filesystem::path path_of(const nb::bytes& encoded);
named_arrays named_arrays_in(const nb::dict& views);
std::vector<array_ref> arrays_in(const nb::list& views);
std::vector<stored_array> stored_arrays_in(nb::handle list);
nb::object adopted(stored_array array);
nb::list views_of(std::span<const array_ref> arrays, nb::handle owner);

/// Python gives a stream as its device and its handle.
inline stream_ref stream_of(int device, std::uintptr_t handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return stream_ref(reinterpret_cast<CUstream_st*>(handle)).on(device);
}

/// Python gives the host as -1.
inline location location_of(int device) {
  return device < 0 ? location::host() : location::device(device);
}

/// Python gives a type as its index.
inline std::optional<dtype> type_of(std::optional<int> index) {
  return index ? std::optional(static_cast<dtype>(*index)) : std::nullopt;
}

/// Python gives a time in seconds, which may be infinite.
inline std::chrono::nanoseconds duration_of(double seconds) {
  const std::chrono::duration<double> given(seconds);
  const auto longest = std::chrono::nanoseconds::max();
  return given < longest ? std::chrono::ceil<std::chrono::nanoseconds>(given) : longest;
}

using byte_array = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;

/// A NumPy array of `bytes` at `data`, which keeps `owner` alive.
byte_array adopt(std::shared_ptr<void> owner, void* data, std::size_t bytes);

/// As `os.fsdecode`.
inline nb::object decoded_path(const std::string& path) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

/// Makes new arrays by calling `allocate`, whose handle must outlive the result.
device_allocator allocating_by(nb::handle allocate);

/// Tells `written` of a call that failed after it had begun to write.
void report_stopped(nb::handle written, stream_ref stream);

/// `without_gil` for a call that writes the caller's arrays in `stream`. Unless the call is
/// refused, `written` hears of that, with any transfer that may still be writing.
template <class Action>
std::optional<transfer> writing(nb::handle written, stream_ref stream, nb::handle kept,
                                const Action& action) {
  bool begun = false;
  std::optional<transfer> in_flight;
  try {
    without_gil([&] { action(in_flight); }, kept, &begun);
  } catch (...) {
    if (begun && !written.is_none()) report_stopped(written, stream);
    throw;
  }
  if (!written.is_none()) call_python(written, nb::make_tuple(in_flight));
  return in_flight;
}

void bind_views(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_emulated_allocator(nb::module_& module);
void bind_files(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_resize_guard(nb::module_& module);
void bind_row_cache(nb::module_& module);
void bind_saving(nb::module_& module);
void bind_spiller(nb::module_& module);
void bind_stable(nb::module_& module);
void bind_stash(nb::module_& module);
void bind_store(nb::module_& module);
void bind_streamer(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_unified(nb::module_& module);

}  // namespace hostlink::python
