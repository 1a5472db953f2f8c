#include <hostlink/checkpoint_manager.hpp>
#include <hostlink/error.hpp>
#include <hostlink/verify.hpp>

#include <algorithm>
#include <ranges>

#include "api/running_saves.hpp"
#include "base/descriptor.hpp"
#include "base/profiler_range.hpp"
#include "base/text.hpp"
#include "io/pending_save.hpp"
#include "saving/run_folder.hpp"

namespace hostlink {
namespace {

/// Empty if the checkpoint is whole.
std::string damage_in(const std::filesystem::path& folder) {
  try {
    static_cast<void>(open_checkpoint(folder));
  } catch (const file_error& failure) {
    if (failure.os_error() != 0 && failure.os_error() != ENOENT) throw;
    return failure.what();
  }
  const verification found = verify(folder / "checkpoint.json");
  if (found.damaged.empty()) return {};
  return file_error(found.damaged.front().file, found.damaged.front().cause).what();
}

std::uint64_t existing_step(const checkpoint_manager& run, std::uint64_t step) {
  if (std::ranges::count(run.steps(), step) > 0) return step;
  throw file_error(run.folder_of(step), detail::text("The run has no step {}", step), ENOENT);
}

auto read_step(const checkpoint_manager& run, std::optional<std::uint64_t> step, const auto& read) {
  const std::uint64_t chosen = step ? *step : run.latest();
  try {
    return read(run.folder_of(chosen));
  } catch (const file_error&) {
    run.require_whole(chosen);
    throw;
  }
}

}  // namespace

checkpoint_manager::checkpoint_manager(const std::filesystem::path& folder,
                                       std::optional<std::size_t> keep)
    : keep_(keep) {
  if (folder.empty()) detail::refuse("The run's folder has an empty name.");
  if (keep == 0U) detail::refuse("keep is 0, but a run keeps at least one step.");
  detail::require_whole_path(folder);
  folder_ = std::filesystem::absolute(folder);
}

std::vector<std::uint64_t> checkpoint_manager::steps() const {
  detail::wait_for_save_to(folder_);
  return detail::steps_in(folder_);
}

std::uint64_t checkpoint_manager::latest() const {
  const std::vector<std::uint64_t> all = steps();
  if (all.empty()) throw file_error(folder_, "The run has no step yet", ENOENT);
  return all.back();
}

std::filesystem::path checkpoint_manager::folder_of(std::uint64_t step) const {
  return detail::step_folder(folder_, step);
}

void checkpoint_manager::save(std::uint64_t step, const checkpoint& saved,
                              const checkpoint_options& options, retention kept) const {
  const detail::profiler_range range("hostlink save_checkpoint");
  detail::save_plan plan = detail::plan_checkpoint(folder_of(step), saved, options);
  detail::run_now(detail::as_step(std::move(plan), folder_, step, keep_, kept), options);
}

saving checkpoint_manager::save_async(std::uint64_t step, const checkpoint& saved,
                                      const checkpoint_options& options, retention kept) const {
  const detail::profiler_range range("hostlink save_checkpoint_async");
  detail::save_plan plan = detail::plan_checkpoint(folder_of(step), saved, options);
  return detail::run_later(detail::as_step(std::move(plan), folder_, step, keep_, kept), options);
}

void checkpoint_manager::keep_for_good(std::uint64_t step) const {
  detail::unmark_step(folder_of(existing_step(*this, step)));
}

loaded_checkpoint checkpoint_manager::load(std::optional<std::uint64_t> step,
                                           const load_options& options) const {
  return read_step(*this, step, [&](const auto& from) { return load_checkpoint(from, options); });
}

std::string checkpoint_manager::load_into(const named_arrays& into,
                                          std::optional<std::uint64_t> step,
                                          const load_options& options) const {
  return read_step(*this, step,
                   [&](const auto& from) { return load_checkpoint(into, from, options); });
}

void checkpoint_manager::require_whole(std::uint64_t step) const {
  const std::string damage = damage_in(folder_of(existing_step(*this, step)));
  if (damage.empty()) return;
  std::string remedy = "The run has no step that is whole.";
  for (const std::vector<std::uint64_t> all = steps();
       const std::uint64_t other : std::views::reverse(all)) {
    if (other == step || !damage_in(folder_of(other)).empty()) continue;
    remedy = detail::text("The latest step that is whole is {}.", other);
    break;
  }
  throw file_error(folder_, detail::text("Step {} is damaged. {} {}", step, remedy, damage));
}

}  // namespace hostlink
