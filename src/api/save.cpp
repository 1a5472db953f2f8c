#include <hostlink/checkpoint.hpp>
#include <hostlink/error.hpp>
#include <hostlink/save.hpp>

#include <algorithm>
#include <memory>
#include <utility>

#include "api/running_saves.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/waiting.hpp"
#include "saving/background.hpp"

namespace hostlink {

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
