#include "transfer/rows.hpp"

#include <utility>

#include "memory/array_memory.hpp"
#include "transfer/submit.hpp"

namespace hostlink {

using detail::caller;

void copy_rows(std::span<const array_ref> dst, std::span<const array_ref> src,
               const row_options& options) {
  detail::run(detail::make_row_batch(dst, src, options, caller::waits), options.stream);
}

transfer copy_rows_async(std::span<const array_ref> dst, std::span<const array_ref> src,
                         const row_options& options) {
  return detail::start_async(detail::make_row_batch(dst, src, options, caller::goes_on),
                             options.stream);
}

device_array gather(const array_ref& table, const array_ref& index, const gather_options& options) {
  const int device = detail::driver::get().choose_device(options.device, options.stream);
  const dtype type = options.type.value_or(table.type());
  detail::rows_in({&table, 1}, options.axis, "table");
  array_ref::extents flat(table.shape().begin(), table.shape().end());
  flat[options.axis] = static_cast<std::int64_t>(index.size());
  const std::size_t bytes = array_ref(table.data(), type, flat).size_bytes();
  const std::shared_ptr<std::byte> memory =
      bytes > 0 ? detail::new_device_array(device, bytes) : nullptr;
  const array_ref rows(static_cast<void*>(memory.get()), type, flat);
  const row_options choice{.src_index = index,
                           .axis = options.axis,
                           .convert = true,
                           .stream = options.stream.on(device)};
  copy_rows(rows, table, choice);
  flat.insert(flat.erase(flat.begin() + static_cast<std::ptrdiff_t>(options.axis)),
              index.shape().begin(), index.shape().end());
  return {memory, type, std::move(flat)};
}

}  // namespace hostlink
