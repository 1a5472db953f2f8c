#include "saving/run_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <string>
#include <utility>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "io/json.hpp"
#include "io/manifest.hpp"
#include "saving/folder_update.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view step_prefix = "step-";
constexpr const char* mark_name = ".hostlink-removable";

/// None for a path that is no folder, or no longer one.
std::vector<std::string> names_if_any(const fs::path& folder) {
  try {
    return names_in_folder(folder);
  } catch (const file_error& failure) {
    if (failure.os_error() != ENOENT && failure.os_error() != ENOTDIR) throw;
    return {};
  }
}

std::vector<std::uint64_t> numbered_in(const fs::path& run) {
  std::vector<std::uint64_t> steps;
  for (const std::string& name : names_if_any(run)) {
    if (!name.starts_with(step_prefix)) continue;
    std::uint64_t step = 0;
    std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
    if (step_folder({}, step) == name) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

/// Files of a checkpoint with no manifest and no update at work are a step that has been damaged.
bool was_saved(const fs::path& folder) {
  const std::vector<std::string> names = names_if_any(folder);
  const auto is_state = [](const std::string& name) {
    return name.starts_with("state-") && name.ends_with(".json");
  };
  return std::ranges::count(names, manifest_name) > 0 ||
         (std::ranges::any_of(names, is_state) && std::ranges::none_of(names, is_of_an_update));
}

bool is_marked(const fs::path& folder) {
  return !fs::is_symlink(folder) && std::ranges::count(names_if_any(folder), mark_name) > 0;
}

void mark_new_step(const fs::path& folder) {
  if (was_saved(folder)) return;
  std::error_code failure;
  const fs::path run = folder.parent_path();
  if (fs::create_directories(run, failure)) sync_folder(run.parent_path());
  if (!failure && fs::create_directory(folder, failure)) sync_folder(run);
  if (failure) throw io_error(folder, "Creating the folder", failure.value());
  if (!descriptor(folder / mark_name, O_WRONLY | O_CREAT)) {
    throw io_error(folder / mark_name, "Creating it");
  }
}

/// Clears what a killed save left, and unless `spares_whole` the checkpoint too.
void remove_step(const fs::path& folder, bool spares_whole, std::size_t threads) {
  {
    folder_update update(folder, manifest_name, threads);
    if (const std::optional<std::string>& manifest = update.old_commit()) {
      if (spares_whole || !is_manifest(*manifest)) return;
      try {
        update.withdraw(files_of_manifest(*manifest));
      } catch (const malformed&) {
        return;  // Nothing tells which files are its own.
      }
    }
  }
  unmark_step(folder);
  rmdir(folder.c_str());  // It stays if it has other files.
}

void remove_steps_before(const fs::path& run, std::uint64_t last, std::optional<std::size_t> keep,
                         std::size_t threads) {
  std::size_t later = 1;
  for (const std::vector<std::uint64_t> all = numbered_in(run);
       const std::uint64_t step : std::views::reverse(all)) {
    if (step >= last) continue;
    const fs::path folder = step_folder(run, step);
    if (was_saved(folder)) {
      if (keep && later++ >= *keep && is_marked(folder)) remove_step(folder, false, threads);
    } else if (is_marked(folder) || std::ranges::any_of(names_if_any(folder), is_of_an_update)) {
      remove_step(folder, true, threads);
    }
  }
}

}  // namespace

fs::path step_folder(const fs::path& run, std::uint64_t step) {
  return run / text("{}{:08}", step_prefix, step);
}

std::vector<std::uint64_t> steps_in(const fs::path& run) {
  std::vector<std::uint64_t> steps = numbered_in(run);
  std::erase_if(steps, [&](std::uint64_t step) { return !was_saved(step_folder(run, step)); });
  return steps;
}

void unmark_step(const fs::path& folder) {
  if (unlink((folder / mark_name).c_str()) == 0) {
    sync_folder(folder);
  } else if (errno != ENOENT) {
    throw io_error(folder / mark_name, "Removing it");
  }
}

save_plan as_step(save_plan plan, const fs::path& run, std::uint64_t step,
                  std::optional<std::size_t> keep, retention kept) {
  plan.publish = [=, publish = std::move(plan.publish), run = real_path(run)](
                     const save_plan& self, const save_plan::writer& write) {
    kept == retention::for_good ? unmark_step(self.path) : mark_new_step(self.path);
    publish(self, write);
    remove_steps_before(run, step, keep, writers_for(self.in_background));
  };
  return plan;
}

}  // namespace hostlink::detail
