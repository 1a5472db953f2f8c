#include <hostlink/error.hpp>
#include <hostlink/file.hpp>

#include <memory>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "io/input_file.hpp"
#include "io/output_file.hpp"
#include "transfer/submit.hpp"

namespace hostlink {
namespace detail {
namespace {

void check_offset(std::uint64_t offset, std::size_t bytes) {
  if (offset < array_file::max_bytes && bytes < array_file::max_bytes - offset) return;
  refuse(text("No file has {} bytes at offset {}.", bytes, static_cast<std::int64_t>(offset)));
}

void move_bytes(const array_ref& dst, const array_ref& src, const byte_range_options& options) {
  run(make_batch({&dst, 1}, {&src, 1}), options.stream, options.progress);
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
  detail::move_bytes(dst, array_file::place(form, file, options.offset, false), options);
}

void write_bytes(const std::filesystem::path& path, const array_ref& src,
                 const byte_range_options& options) {
  const detail::profiler_range range("hostlink write_bytes");
  detail::check_offset(options.offset, src.size_bytes());
  const auto file = std::make_shared<detail::output_file>(path);
  const array_ref form = detail::row_major_form(src, src.byte_order());
  detail::move_bytes(array_file::place(form, file, options.offset, true), src, options);
  file->finish();
}

}  // namespace hostlink
