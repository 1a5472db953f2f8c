// A training run's numbered checkpoints.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/checkpoint.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace hostlink {

enum class retention {
  /// The step goes once enough later ones are whole.
  until_replaced,
  for_good,
};

/// Keeps the latest steps of a run, each as a checkpoint in a folder of its own. Thread-safe.
///
/// A step is removed only after a later one is whole and on the disk, and only the files that its
/// save wrote are. The calls that read first wait for this process's save to the run.
class HOSTLINK_API checkpoint_manager {
 public:
  /// Touches no file. With no `keep`, every step stays.
  explicit checkpoint_manager(const std::filesystem::path& folder,
                              std::optional<std::size_t> keep = std::nullopt);

  /// In rising order. A step whose save was killed or failed is not among them.
  [[nodiscard]] std::vector<std::uint64_t> steps() const;
  /// Throws a `file_error` if there is none.
  [[nodiscard]] std::uint64_t latest() const;
  /// The step's checkpoint, for `open_checkpoint`.
  [[nodiscard]] std::filesystem::path folder_of(std::uint64_t step) const;

  /// As `save_checkpoint`. Then the steps before this one are removed, apart from the last
  /// `keep - 1` and those that are kept for good.
  void save(std::uint64_t step, const checkpoint& saved, const checkpoint_options& options = {},
            retention kept = retention::until_replaced) const;
  /// As `save_checkpoint_async`. The handle is done once the old steps have been removed.
  saving save_async(  // NOLINT(modernize-use-nodiscard): a save needs no handle.
      std::uint64_t step, const checkpoint& saved, const checkpoint_options& options = {},
      retention kept = retention::until_replaced) const;
  void keep_for_good(std::uint64_t step) const;

  /// As `load_checkpoint`, of the latest step unless one is given. If that is damaged, the error is
  /// that of `require_whole`.
  [[nodiscard]] loaded_checkpoint load(std::optional<std::uint64_t> step = std::nullopt,
                                       const load_options& options = {}) const;
  [[nodiscard]] std::string load_into(const named_arrays& into,
                                      std::optional<std::uint64_t> step = std::nullopt,
                                      const load_options& options = {}) const;
  /// Reads and checks all of a step. If it is damaged, throws `bad_file`, and names the latest
  /// other step that is whole. Needs no GPU.
  void require_whole(std::uint64_t step) const;

 private:
  std::filesystem::path folder_;
  std::optional<std::size_t> keep_;
};

}  // namespace hostlink
