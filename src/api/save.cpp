#include <hostlink/error.hpp>
#include <hostlink/save.hpp>

#include <memory>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/safetensors.hpp"
#include "transfer/submit.hpp"

namespace hostlink {
namespace detail {
namespace {

void write_file(const std::filesystem::path& path, const file_layout& layout,
                const named_arrays& arrays, const save_options& options) {
  const std::uint64_t size =
      layout.arrays.empty() ? layout.header.size()
                            : layout.arrays.back().offset + layout.arrays.back().form.size_bytes();
  if (size >= array_file::max_bytes) throw io_error(path, "Making room for it", EFBIG);
  const auto file = std::make_shared<output_file>(path, size);
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  std::vector<std::string> names;
  for (const stored_array& each : layout.arrays) {
    dst.push_back(array_file::place(each.form, file, each.offset, true));
    src.push_back(arrays.at(each.name));
    names.push_back(each.name);
  }
  run(make_batch(dst, src, {.names = names}), options.stream, options.progress);
  file->write(0, std::as_bytes(std::span(layout.header)));
  file->finish();
}

}  // namespace
}  // namespace detail

void save(const std::filesystem::path& path, const named_arrays& tensors,
          const save_options& options) {
  const detail::profiler_range range("hostlink save");
  detail::write_file(path, detail::lay_out_safetensors(tensors, options.metadata), tensors,
                     options);
}

void save_array(const std::filesystem::path& path, const array_ref& array,
                const save_options& options) {
  const detail::profiler_range range("hostlink save_array");
  if (!options.metadata.empty()) {
    detail::refuse("An .npy file holds no metadata. Use save.");
  }
  detail::write_file(path, detail::lay_out_npy(array), {{std::string(detail::npy_entry), array}},
                     options);
}

}  // namespace hostlink
