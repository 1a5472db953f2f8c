// Loading, in the forms that a front end needs as well as the public calls.
#pragma once

#include <hostlink/error.hpp>
#include <hostlink/load.hpp>

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace hostlink::detail {

struct allocator_limit {
  std::size_t room = 0;  ///< What it leaves for new arrays.
  std::string setting;   ///< What a user would raise.
};

struct load_hooks {
  /// Fills destinations from their entries in place of hostlink, once all have been checked.
  std::function<void(std::span<const array_ref> dst, std::span<const array_ref> src,
                     std::span<const std::string> names)>
      read = nullptr;
  /// Called when the arrays did not fit and are dropped, before the error says what is free.
  /// Returns any limit that the allocator has of its own.
  std::function<std::optional<allocator_limit>()> release_cache = nullptr;
  /// Called on the caller's thread once every new array exists, while others fill them. It gets
  /// their names in the order of the allocator's calls. It is left out for a load onto the host or
  /// by `read`, and under a limit on threads.
  std::function<void(const std::vector<std::string>& names)> meanwhile = nullptr;
  /// Whether the options' allocator gives host memory, which is filled with no use of a GPU.
  bool on_host = false;
};

/// Opens a file for a caller who can use only named tensors, or only one array. `void_type` is
/// what an array holds whose header gives only the size of its elements.
tensor_file open_tensors(const std::filesystem::path& path, const open_options& options,
                         std::optional<dtype> void_type);
array_ref open_array(const std::filesystem::path& path, const open_options& options,
                     std::optional<dtype> void_type);

struct checkpoint_files {
  tensor_file tensors;
  std::string state;
  /// Differs from one save to the next.
  std::string identity;
};

/// A checkpoint's tensors and its state, both of one save even while others replace it.
checkpoint_files open_checkpoint_files(const std::filesystem::path& folder,
                                       const open_options& options);

/// Whether a read would fail so if a save had removed its file: on NFS, even a file that is open.
bool may_be_from_replacement(const file_error& failure);

/// The records of a file of torch.save, each as an array of bytes. Nothing for a file that is a
/// bare pickle, as they were before PyTorch 1.6.
std::optional<tensor_file> open_torch_records(const std::filesystem::path& path);

/// Any file, as one array of bytes. Reads of one that `has_footer` are checked against that.
array_ref open_bytes(const std::filesystem::path& path, bool has_footer = false);
/// An array of that form, `offset` bytes into a row-major entry. Throws unless it lies within it.
array_ref entry_within(const array_ref& whole, std::uint64_t offset, const array_ref& form);

/// Inflates those of the arrays that are entries of deflated members, side by side. Call it before
/// allocating or writing for them, since only this shows that they have the size that they state.
void inflate_entries(std::span<const array_ref> arrays);

/// Returns the tensors in the order of the allocator's calls.
std::vector<std::pair<std::string, device_array>> load_new(const tensor_file& file,
                                                           const load_options& options,
                                                           const load_hooks& hooks = {});
device_array load_new(const array_ref& entry, const load_options& options,
                      const load_hooks& hooks = {});

/// Reads entries into host memory that no stream uses, converting them if need be. Needs no GPU.
void read_on_host(std::span<const array_ref> dst, std::span<const array_ref> src,
                  std::span<const std::string> names, const progress_function& progress);

void load_into(const named_arrays& into, const tensor_file& file, const load_options& options,
               const load_hooks& hooks = {});

}  // namespace hostlink::detail
