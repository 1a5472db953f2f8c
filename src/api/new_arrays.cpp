#include <hostlink/copy.hpp>
#include <hostlink/new_arrays.hpp>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "driver/driver.hpp"
#include "io/load.hpp"
#include "memory/array_memory.hpp"

namespace hostlink {

device_array to_device(const array_ref& source, const to_device_options& options) {
  const detail::profiler_range range("hostlink to_device");
  const int device = detail::driver::get().choose_device(options.device, options.stream);
  detail::inflate_entries({&source, 1});
  const array_ref form = detail::converted_form(source, options.type);
  device_array result = detail::new_device_arrays({&form, 1}, device, options.allocator).front();
  copy(result, source, options.stream.on(device), {.convert = true});
  return result;
}

host_array to_host(const array_ref& source, const to_host_options& options) {
  const detail::profiler_range range("hostlink to_host");
  detail::inflate_entries({&source, 1});
  const array_ref form = detail::converted_form(source, options.type);
  host_array result(form.size() > 0 ? detail::new_host_array(form.size_bytes()) : nullptr,
                    form.type(), {form.shape().begin(), form.shape().end()});
  copy(result, source, options.stream, {.convert = true});
  return result;
}

}  // namespace hostlink
