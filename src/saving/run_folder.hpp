// A run's folder has a checkpoint's folder for each step.
//
// A step may be removed only while its folder has a mark, so one that another program made stays.
#pragma once

#include <hostlink/checkpoint_manager.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "saving/save_plan.hpp"

namespace hostlink::detail {

std::filesystem::path step_folder(const std::filesystem::path& run, std::uint64_t step);

/// Those whose saves have ended, in rising order. A run that has no folder has none.
std::vector<std::uint64_t> steps_in(const std::filesystem::path& run);

void unmark_step(const std::filesystem::path& folder);

/// Has the plan of a step's checkpoint mark that step first, and remove old ones afterwards.
save_plan as_step(save_plan plan, const std::filesystem::path& run, std::uint64_t step,
                  std::optional<std::size_t> keep, retention kept);

}  // namespace hostlink::detail
