#include <hostlink/new_arrays.hpp>

#include "memory/array_memory.hpp"
#include "transfer/submit.hpp"

namespace hostlink {
namespace {

template <class Array, class Allocate>
Array copy_into_new(const array_ref& source, std::optional<dtype> wanted, stream_ref stream,
                    const Allocate& allocate) {
  const dtype type = wanted.value_or(source.type());
  const array_ref::extents shape(source.shape().begin(), source.shape().end());
  const std::size_t bytes = array_ref(source.data(), type, shape).size_bytes();
  Array result(bytes > 0 ? allocate(bytes) : nullptr, type, shape);
  const array_ref& destination = result;
  detail::run(detail::make_batch({&destination, 1}, {&source, 1}, {.convert = true}), stream);
  return result;
}

}  // namespace

device_array to_device(const array_ref& source, const to_device_options& options) {
  const int device = detail::driver::get().choose_device(options.device, options.stream);
  return copy_into_new<device_array>(
      source, options.type, options.stream.on(device),
      [&](std::size_t bytes) { return detail::new_device_array(device, bytes); });
}

host_array to_host(const array_ref& source, const to_host_options& options) {
  return copy_into_new<host_array>(source, options.type, options.stream, detail::new_host_array);
}

}  // namespace hostlink
