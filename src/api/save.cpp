#include <hostlink/checkpoint.hpp>
#include <hostlink/error.hpp>
#include <hostlink/save.hpp>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/safetensors.hpp"
#include "saving/background.hpp"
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
  finish_background_save();
  const auto file = std::make_shared<output_file>(path, size);
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  std::vector<std::string> names;
  for (const listed_array& each : layout.arrays) {
    dst.push_back(array_file::place(each.form, file, each.offset, true));
    src.push_back(arrays.at(each.name));
    names.push_back(each.name);
  }
  run(make_batch(dst, src, {.names = names}), options.stream, options.progress);
  file->write(0, std::as_bytes(std::span(layout.header)));
  file->finish();
}

void run_now(const save_plan& plan, stream_ref stream, const progress_function& progress) {
  const bound_stream order = stream_to_save_in(plan.files, stream);
  finish_background_save();
  wait_for_writers_of(plan.files, order);
  plan.run(order.device, progress);
}

saving run_later(save_plan plan, stream_ref stream, const progress_function& progress,
                 std::size_t device_budget) {
  if (progress) refuse("A background save reports no progress. Ask its handle whether it is done.");
  const bound_stream order = stream_to_save_in(plan.files, stream);
  return saving(save_in_background(std::move(plan), order, device_budget));
}

}  // namespace
}  // namespace detail

bool saving::wait_for(std::chrono::nanoseconds timeout) const {
  if (!state_) return true;
  const auto now = detail::clock::now();
  if (!state_->wait_for_end(now + std::min(timeout, detail::no_deadline - now))) return false;
  state_->told = true;
  state_->result.get();
  return true;
}

transfer saving::snapshot() const { return state_ ? state_->snapshot : transfer(); }

void save(const std::filesystem::path& path, const named_arrays& tensors,
          const save_options& options) {
  const detail::profiler_range range("hostlink save");
  if (options.shard_size) {
    detail::run_now(detail::plan_save(path, tensors, options), options.stream, options.progress);
  } else {
    detail::write_file(path, detail::lay_out_safetensors(tensors, options.metadata), tensors,
                       options);
  }
}

saving save_async(const std::filesystem::path& path, const named_arrays& tensors,
                  const save_options& options) {
  const detail::profiler_range range("hostlink save_async");
  return detail::run_later(detail::plan_save(path, tensors, options), options.stream,
                           options.progress, options.device_budget);
}

void save_checkpoint(const std::filesystem::path& folder, const checkpoint& saved,
                     const checkpoint_options& options) {
  const detail::profiler_range range("hostlink save_checkpoint");
  detail::run_now(detail::plan_checkpoint(folder, saved, options), options.stream,
                  options.progress);
}

saving save_checkpoint_async(const std::filesystem::path& folder, const checkpoint& saved,
                             const checkpoint_options& options) {
  const detail::profiler_range range("hostlink save_checkpoint_async");
  return detail::run_later(detail::plan_checkpoint(folder, saved, options), options.stream,
                           options.progress, options.device_budget);
}

void save_array(const std::filesystem::path& path, const array_ref& array,
                const save_options& options) {
  const detail::profiler_range range("hostlink save_array");
  if (!options.metadata.empty()) {
    detail::refuse("An .npy file holds no metadata. Use save.");
  }
  if (options.shard_size) detail::refuse("An .npy file has no shards. Use save.");
  detail::write_file(path, detail::lay_out_npy(array), {{std::string(detail::npy_entry), array}},
                     options);
}

}  // namespace hostlink
