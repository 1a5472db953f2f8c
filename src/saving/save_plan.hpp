#pragma once

#include <hostlink/checkpoint.hpp>
#include <hostlink/save.hpp>

#include <filesystem>
#include <functional>
#include <vector>

#include "saving/file_plan.hpp"
#include "saving/file_writers.hpp"

namespace hostlink::detail {

/// A save whose arguments have been checked. It has touched no file yet, and any thread may run it.
struct save_plan {
  /// Writes the files, side by side. It may be called once.
  using writer = std::function<file_sums(const file_opener&)>;

  /// With its links followed: they and the working folder may change while the save runs.
  std::filesystem::path path{};
  std::vector<file_plan> files{};
  bool in_background = false;
  /// Has the files written, and makes them what `path` holds.
  std::function<void(const save_plan&, const writer&)> publish = nullptr;

  /// Nothing may be writing the arrays.
  void run(int device, const progress_function& progress = nullptr) const;
};

/// The size of shards that keeps every writer busy.
std::size_t usual_shard_size(std::size_t total_bytes);

save_plan plan_save(const std::filesystem::path& path, const named_arrays& tensors,
                    const save_options& options);

/// An .npy file.
save_plan plan_array(const std::filesystem::path& path, const array_ref& array);

save_plan plan_checkpoint(const std::filesystem::path& folder, const checkpoint& saved,
                          const checkpoint_options& options);

}  // namespace hostlink::detail
