#include <hostlink/checkpoint.hpp>
#include <hostlink/error.hpp>
#include <hostlink/save.hpp>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
#include "saving/background.hpp"

namespace hostlink {
namespace detail {
namespace {

template <class Options>
void run_now(const save_plan& plan, const Options& options) {
  const save_order order(plan.files, options.stream, options.every_stream);
  finish_background_save();
  order.wait_for_earlier_work();
  plan.run(order.stream().device, options.progress);
}

template <class Options>
saving run_later(save_plan plan, const Options& options) {
  if (options.progress)
    refuse("A background save reports no progress. Ask its handle whether it is done.");
  const save_order order(plan.files, options.stream, options.every_stream);
  return saving(save_in_background(std::move(plan), order, options.device_budget));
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
  detail::run_now(detail::plan_save(path, tensors, options), options);
}

saving save_async(const std::filesystem::path& path, const named_arrays& tensors,
                  const save_options& options) {
  const detail::profiler_range range("hostlink save_async");
  return detail::run_later(detail::plan_save(path, tensors, options), options);
}

void save_checkpoint(const std::filesystem::path& folder, const checkpoint& saved,
                     const checkpoint_options& options) {
  const detail::profiler_range range("hostlink save_checkpoint");
  detail::run_now(detail::plan_checkpoint(folder, saved, options), options);
}

saving save_checkpoint_async(const std::filesystem::path& folder, const checkpoint& saved,
                             const checkpoint_options& options) {
  const detail::profiler_range range("hostlink save_checkpoint_async");
  return detail::run_later(detail::plan_checkpoint(folder, saved, options), options);
}

void save_array(const std::filesystem::path& path, const array_ref& array,
                const save_options& options) {
  const detail::profiler_range range("hostlink save_array");
  if (!options.metadata.empty()) {
    detail::refuse("An .npy file holds no metadata. Use save.");
  }
  if (options.shard_size) detail::refuse("An .npy file has no shards. Use save.");
  detail::run_now(detail::plan_array(path, array), options);
}

}  // namespace hostlink
