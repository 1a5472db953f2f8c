#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "array/array_file.hpp"
#include "base/descriptor.hpp"

namespace hostlink::detail {

/// A file that is written: in place, as a new one, or as a replacement that nobody sees until it is
/// whole.
class output_file {
 public:
  struct in_place {
    /// The offset in the file that `write` calls 0.
    std::uint64_t origin;
  };
  output_file(std::filesystem::path path, in_place where);
  /// A replacement of `bytes`. If `path` is a symbolic link, its target is what is replaced.
  /// A `cached` one goes through the page cache, where a load then finds it.
  output_file(std::filesystem::path path, std::uint64_t bytes, bool cached);
  struct new_file {
    std::uint64_t bytes;
    std::optional<mode_t> mode;
  };
  /// A file that does not exist yet. It stays, whether or not it is finished.
  output_file(std::filesystem::path path, const new_file& wanted);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Whether `write` bypasses the page cache, and so needs aligned memory.
  [[nodiscard]] bool writes_directly() const { return direct_works_.load(); }
  /// Is given a part of what `write` was, and its offset, straight after that part is written.
  using piece_function = std::function<void(std::uint64_t, std::span<const std::byte>)>;
  /// `offset` is at a block's edge. Several threads may write at once.
  void write(std::uint64_t offset, std::span<const std::byte> src,
             const piece_function& after_piece = nullptr);
  /// Writes the last bytes, at any offset.
  void append(std::uint64_t offset, std::string_view bytes) {
    write_all(file_, path_, origin_ + offset, std::as_bytes(std::span(bytes)));
  }

  /// Closes the file. Unless it is written in place it is synced first, and a replacement then
  /// takes the old file's place.
  void finish();

 private:
  /// Removes the name that it holds.
  struct temporary_name {
    temporary_name() = default;
    temporary_name(const temporary_name&) = delete;
    temporary_name& operator=(const temporary_name&) = delete;
    ~temporary_name();

    std::filesystem::path path;
  };

  void prepare_for(std::uint64_t bytes, bool cached);
  void create_replacement();
  [[nodiscard]] std::filesystem::path new_name() const;

  std::filesystem::path path_;
  std::filesystem::path replaced_;  // Empty unless it is a replacement.
  temporary_name temporary_;
  descriptor file_;
  descriptor direct_;
  std::atomic<bool> direct_works_{false};
  std::uint64_t origin_ = 0;
  bool synced_ = false;
};

}  // namespace hostlink::detail
