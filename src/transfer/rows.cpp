#include "transfer/rows.hpp"

#include <hostlink/error.hpp>

#include <utility>

#include "array/host_copy.hpp"
#include "array/row_index.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

/// Takes copies of the caller's indices, so that nothing can change them once they are checked.
class index_reader {
 public:
  index_reader(bound_stream stream, caller who)
      : stream_(stream), blocking_(who == caller::waits) {}

  std::span<const std::int64_t> read(const array_ref& index, std::int64_t rows,
                                     std::string_view name) {
    const family of = family_of(index.type());
    if (of != family::signed_integer && of != family::unsigned_integer) {
      throw type_error(text("{} is {}, but must hold integers.", name, to_string(index.type())));
    }
    if (index.size() == 0) return {};
    const bool on_host = !index.in_file() && classify(index, name).on_host();
    if (!on_host && !blocking_) {
      refuse(
          text("{} is not in host memory, so checking it means waiting for the stream. Use "
               "copy_rows, or keep the indices on the host.",
               name));
    }
    tables.push_back(
        std::make_shared<kernel_table>(array_bytes(index.size(), sizeof(std::int64_t))));
    const std::span values = tables.back()->as<std::int64_t>();
    const array_ref snapshot(values.data(), {index.shape().begin(), index.shape().end()});
    try {
      fill(snapshot, index, on_host);
    } catch (const error& failure) {
      if (failure.code() != errc::overflow) throw;
      throw error(errc::out_of_range,
                  text("An entry of {} is outside any table. {}", name, failure.what()));
    }
    resolve_indices(values, rows, name);
    return values;
  }

  table_list tables;

 private:
  void fill(const array_ref& snapshot, const array_ref& index, bool on_host) {
    if (!on_host) {
      batch work = make_batch({&snapshot, 1}, {&index, 1}, {.convert = true});
      work.held.owners = {tables.back()};
      run(std::move(work), stream_.ref());
      return;
    }
    if (blocking_ && !std::exchange(waited_, true)) wait_for_stream(stream_);
    const strided_layout layout = pair_up(snapshot, index);
    copy_on_host({layout, 0, layout.size()});
  }

  bound_stream stream_;
  bool blocking_;
  bool waited_ = false;
};

bound_stream stream_for_rows(std::span<const array_ref> dst, std::span<const array_ref> src,
                             stream_ref stream) {
  driver& gpu = driver::get();
  const pointer_info source = gpu.inspect(src.front().in_file() ? nullptr : src.front().data());
  return gpu.bind(stream, source.kind == memory_kind::device
                              ? source.device
                              : gpu.inspect(dst.front().data()).device);
}

}  // namespace

std::int64_t rows_in(std::span<const array_ref> layers, std::size_t axis, std::string_view name) {
  for (const array_ref& each : layers) {
    if (axis >= each.shape().size()) {
      throw error(errc::out_of_range,
                  text("The {} has shape {}, and so no axis {}.", name, shape_text(each.shape()),
                       static_cast<std::int64_t>(axis)));
    }
    if (each.shape()[axis] != layers.front().shape()[axis]) {
      refuse(text("The {}'s layers have {} and {} rows; they must all have as many.", name,
                  layers.front().shape()[axis], each.shape()[axis]));
    }
  }
  return layers.front().shape()[axis];
}

batch make_row_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                     const row_options& options, caller who) {
  check_partners(dst.size(), src.size());
  if (dst.empty()) return {};
  const std::int64_t dst_rows = rows_in(dst, options.axis, "destination");
  const std::int64_t src_rows = rows_in(src, options.axis, "source");
  const auto count_of = [](const std::optional<array_ref>& index, std::int64_t rows) {
    return index ? static_cast<std::int64_t>(index->size()) : rows;
  };
  row_choice rows{.axis = options.axis, .count = count_of(options.src_index, src_rows)};
  if (count_of(options.dst_index, dst_rows) != rows.count) {
    refuse(text("{} {} rows, and {} {}; they must be equal.",
                options.dst_index ? "dst_index names" : "The destination has",
                count_of(options.dst_index, dst_rows),
                options.src_index ? "src_index names" : "the source has", rows.count));
  }
  const bound_stream stream = stream_for_rows(dst, src, options.stream);
  if (driver::get().capturing(stream)) {
    throw error(errc::capturing, "A CUDA graph would replay a copy of rows without its indices.");
  }

  index_reader reader(stream, who);
  if (options.src_index) rows.src = reader.read(*options.src_index, src_rows, "src_index");
  if (options.dst_index) {
    rows.dst = reader.read(*options.dst_index, dst_rows, "dst_index");
    if (const auto twice = first_repeat(rows.dst, dst_rows)) {
      refuse(text("dst_index names row {} twice, so the destination's elements overlap.", *twice));
    }
  }
  batch result = make_batch(dst, src, {.convert = options.convert, .rows = rows});
  result.held.tables = std::move(reader.tables);
  return result;
}

}  // namespace hostlink::detail
