#include "transfer/rows.hpp"

#include <utility>

#include "base/profiler_range.hpp"
#include "memory/array_memory.hpp"
#include "transfer/submit.hpp"

namespace hostlink {

using detail::caller;

void copy_rows(std::span<const array_ref> dst, std::span<const array_ref> src,
               const row_options& options) {
  const detail::profiler_range range("hostlink copy_rows");
  detail::run(detail::make_row_batch(dst, src, options, caller::waits), options.stream);
}

transfer copy_rows_async(std::span<const array_ref> dst, std::span<const array_ref> src,
                         const row_options& options) {
  const detail::profiler_range range("hostlink copy_rows_async");
  return detail::start_async(detail::make_row_batch(dst, src, options, caller::goes_on),
                             options.stream);
}

std::vector<device_array> gather(std::span<const array_ref> tables, const array_ref& index,
                                 const gather_options& options) {
  const detail::profiler_range range("hostlink gather");
  const int device = detail::driver::get().choose_device(options.device, options.stream);
  std::vector<device_array> results;
  std::vector<array_ref> rows;  // The results, with one axis for the whole index.
  for (const array_ref& table : tables) {
    detail::rows_in({&table, 1}, options.axis, "table");
    array_ref::extents flat(table.shape().begin(), table.shape().end());
    array_ref::extents shape = flat;
    flat[options.axis] = static_cast<std::int64_t>(index.size());
    shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(options.axis)),
                 index.shape().begin(), index.shape().end());
    const array_ref form(static_cast<const void*>(nullptr), options.type.value_or(table.type()),
                         std::move(shape));
    results.push_back(detail::new_device_arrays({&form, 1}, device, options.allocator).front());
    rows.emplace_back(results.back().data(), form.type(), std::move(flat));
  }
  const stream_ref stream = options.stream.on(device);
  detail::batch work = detail::make_row_batch(
      rows, tables, {.src_index = index, .axis = options.axis, .convert = true, .stream = stream},
      caller::waits);
  for (const device_array& each : results) work.held.owners.push_back(each.memory());
  detail::run(std::move(work), stream);
  return results;
}

device_array gather(const array_ref& table, const array_ref& index, const gather_options& options) {
  return gather(std::span(&table, 1), index, options).front();
}

}  // namespace hostlink
