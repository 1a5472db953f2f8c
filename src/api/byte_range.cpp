#include <hostlink/error.hpp>
#include <hostlink/file.hpp>

#include <memory>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "io/input_file.hpp"
#include "saving/file_writers.hpp"
#include "saving/save_order.hpp"
#include "transfer/submit.hpp"

namespace hostlink {
namespace detail {
namespace {

void check_offset(std::uint64_t offset, std::size_t bytes) {
  if (offset < array_file::max_bytes && bytes < array_file::max_bytes - offset) return;
  refuse(text("No file has {} bytes at offset {}.", bytes, static_cast<std::int64_t>(offset)));
}

}  // namespace
}  // namespace detail

using detail::array_file;

void read_bytes(const array_ref& dst, const std::filesystem::path& path,
                const byte_range_options& options) {
  const detail::profiler_range range("hostlink read_bytes");
  detail::check_offset(options.offset, dst.size_bytes());
  const auto file = std::make_shared<detail::input_file>(path, std::nullopt, true);
  if (options.offset + dst.size_bytes() > file->size()) {
    throw file_error(path, detail::text("It ends at byte {}, before the {} bytes at offset {} do.",
                                        file->size(), dst.size_bytes(), options.offset));
  }
  const array_ref form = detail::row_major_form(dst, dst.byte_order());
  const array_ref src = array_file::place(form, file, options.offset);
  detail::run(detail::make_batch({&dst, 1}, {&src, 1}), options.stream, options.progress);
}

void write_bytes(const std::filesystem::path& path, const array_ref& src,
                 const byte_range_options& options) {
  const detail::profiler_range range("hostlink write_bytes");
  detail::check_offset(options.offset, src.size_bytes());
  // A planned file is little-endian, so the bytes of an array that says it is stay as they are.
  const array_ref unswapped = array_file::beside(
      src, {src.data(),
            src.type(),
            {src.shape().begin(), src.shape().end()},
            {{src.strides().begin(), src.strides().end()}, std::endian::little}});
  detail::file_plan plan;
  plan.add(0, unswapped, "to write");
  const detail::save_order order({&plan, 1}, options.stream, false);
  order.wait_for_earlier_work();
  const auto open = [&](std::size_t) {
    return std::make_unique<detail::output_file>(path,
                                                 detail::output_file::in_place{options.offset});
  };
  detail::write_files({&plan, 1}, open, order.stream().device, false, options.progress);
}

}  // namespace hostlink
