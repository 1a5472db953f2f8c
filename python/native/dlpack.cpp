#include <dlpack/dlpack.h>
#include <fmt/core.h>
#include <nanobind/stl/vector.h>

#include <hostlink/device.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <type_traits>
#include <utility>

#include "bindings.hpp"

namespace hostlink::python {
namespace {

static_assert(DLPACK_MAJOR_VERSION == 1);

struct type_code {
  dtype type;
  DLDataTypeCode code;
  int lanes = 1;

  [[nodiscard]] DLDataType described() const {
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type) / lanes),
            static_cast<std::uint16_t>(lanes)};
  }
};

constexpr auto type_codes = std::to_array<type_code>({
    {dtype::boolean, kDLBool},
    {dtype::int8, kDLInt},
    {dtype::int16, kDLInt},
    {dtype::int32, kDLInt},
    {dtype::int64, kDLInt},
    {dtype::uint8, kDLUInt},
    {dtype::uint16, kDLUInt},
    {dtype::uint32, kDLUInt},
    {dtype::uint64, kDLUInt},
    {dtype::float16, kDLFloat},
    {dtype::bfloat16, kDLBfloat},
    {dtype::float32, kDLFloat},
    {dtype::float64, kDLFloat},
    {dtype::complex32, kDLComplex},
    {dtype::complex64, kDLComplex},
    {dtype::complex128, kDLComplex},
    {dtype::float8_e3m4, kDLFloat8_e3m4},
    {dtype::float8_e4m3, kDLFloat8_e4m3},
    {dtype::float8_e4m3b11fnuz, kDLFloat8_e4m3b11fnuz},
    {dtype::float8_e4m3fn, kDLFloat8_e4m3fn},
    {dtype::float8_e4m3fnuz, kDLFloat8_e4m3fnuz},
    {dtype::float8_e5m2, kDLFloat8_e5m2},
    {dtype::float8_e5m2fnuz, kDLFloat8_e5m2fnuz},
    {dtype::float8_e8m0fnu, kDLFloat8_e8m0fnu},
    {dtype::float4_e2m1fn_x2, kDLFloat4_e2m1fn, 2},
});

dtype from_dlpack(DLDataType type) {
  for (const type_code& each : type_codes) {
    const DLDataType known = each.described();
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes) {
      return each.type;
    }
  }
  throw nb::type_error(fmt::format("hostlink has no type for DLPack's code {} with {} bits and {} "
                                   "lanes. View the array as uint8.",
                                   type.code, type.bits, type.lanes)
                           .c_str());
}

DLDataType to_dlpack(dtype type) {
  const auto* found = std::ranges::find(type_codes, type, &type_code::type);
  if (found != type_codes.end()) return found->described();
  throw nb::buffer_error(fmt::format("DLPack has no type for {}.", to_string(type)).c_str());
}

array_ref describe(const DLTensor& tensor, bool read_only) {
  const dtype type = from_dlpack(tensor.dtype);
  array_ref::extents shape(tensor.shape, tensor.shape + tensor.ndim);
  array_options options;
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    options.strides.push_back(tensor.strides[axis] * static_cast<std::int64_t>(size_of(type)));
  }
  void* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (!read_only) return {data, type, std::move(shape), std::move(options)};
  return {static_cast<const void*>(data), type, std::move(shape), std::move(options)};
}

template <class Managed>
constexpr const char* capsule_name =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <class Managed>
Managed* contents_of(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
}

// The capsule is kept unconsumed, so its own destructor frees the tensor when the view goes.
view view_of_capsule(nb::object capsule) {
  if (const auto* managed = contents_of<DLManagedTensor>(capsule.ptr())) {
    return {describe(managed->dl_tensor, false), std::move(capsule)};
  }
  const auto* managed = contents_of<DLManagedTensorVersioned>(capsule.ptr());
  if (managed == nullptr || managed->version.major != DLPACK_MAJOR_VERSION) {
    throw nb::type_error("__dlpack__ returned neither DLPack 0.x nor 1.x.");
  }
  // What is written to a copy would never reach the array.
  constexpr auto unwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  return {describe(managed->dl_tensor, (managed->flags & unwritable) != 0), std::move(capsule)};
}

/// Holds no Python object, so that a consumer may release it on any thread.
template <class Managed>
struct exported {
  Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in below.
  std::shared_ptr<std::byte> memory;
  array_ref::extents shape;
  array_ref::extents strides;
};

template <class Managed>
nb::object export_as(const device_memory& memory, const array_ref& array) {
  auto held = std::make_unique<exported<Managed>>();
  held->memory = memory.bytes;
  held->shape.assign(array.shape().begin(), array.shape().end());
  for (const std::int64_t stride : array.strides()) {
    held->strides.push_back(stride / static_cast<std::int64_t>(size_of(array.type())));
  }
  Managed& managed = held->managed;
  managed.dl_tensor = {memory.bytes.get(),
                       emulated() ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, memory.device},
                       static_cast<std::int32_t>(held->shape.size()),
                       to_dlpack(array.type()),
                       held->shape.data(),
                       held->strides.data(),
                       0};
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, 1};
    managed.flags = array.read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  }
  managed.deleter = [](Managed* self) {
    delete static_cast<exported<Managed>*>(self->manager_ctx);
  };
  PyObject* capsule = PyCapsule_New(&managed, capsule_name<Managed>, [](PyObject* self) {
    // A consumer renames the capsule, and then calls the deleter itself.
    if (auto* unconsumed = contents_of<Managed>(self)) unconsumed->deleter(unconsumed);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.manager_ctx = held.release();
  return nb::steal(capsule);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("view_of_capsule", view_of_capsule);
  module.def("export_capsule", [](const device_memory& memory, const view& of, bool versioned) {
    return versioned ? export_as<DLManagedTensorVersioned>(memory, of.array)
                     : export_as<DLManagedTensor>(memory, of.array);
  });
}

}  // namespace hostlink::python
