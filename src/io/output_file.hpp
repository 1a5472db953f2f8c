#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "array/array_file.hpp"
#include "base/descriptor.hpp"

namespace hostlink::detail {

/// A file that is written: in place, as a new one, or as a replacement that nobody sees until it is
/// whole.
class output_file final : public array_file {
 public:
  explicit output_file(std::filesystem::path path);
  /// A replacement of `bytes`. If `path` is a symbolic link, its target is what is replaced.
  output_file(std::filesystem::path path, std::uint64_t bytes);
  struct new_file {
    std::uint64_t bytes;
    std::optional<mode_t> mode;
  };
  /// A file that does not exist yet. It stays, whether or not it is finished.
  output_file(std::filesystem::path path, const new_file& wanted);

  /// Whether `write_window` bypasses the page cache, and so needs aligned memory.
  [[nodiscard]] bool writes_directly() const { return static_cast<bool>(direct_); }
  /// `write` from a block's edge, for one thread at a time.
  void write_window(std::uint64_t offset, std::span<const std::byte> src);

  /// Closes the file. Unless it is written in place it is synced first, and a replacement then
  /// takes the old file's place.
  void finish();

  [[nodiscard]] const std::filesystem::path& path() const override { return path_; }
  [[nodiscard]] const descriptor& opened() const override { return file_; }
  void read(std::uint64_t offset, std::span<std::byte> dst) const override;
  void write(std::uint64_t offset, std::span<const std::byte> src) const override;
  [[nodiscard]] bool reads_directly(std::uint64_t /*offset*/) const override { return false; }
  void check_unchanged() const override {}

 private:
  /// Removes the name that it holds.
  struct temporary_name {
    temporary_name() = default;
    temporary_name(const temporary_name&) = delete;
    temporary_name& operator=(const temporary_name&) = delete;
    ~temporary_name();

    std::filesystem::path path;
  };

  void prepare_for(std::uint64_t bytes);
  void create_replacement();
  [[nodiscard]] std::filesystem::path new_name() const;

  std::filesystem::path path_;
  std::filesystem::path replaced_;  // Empty unless it is a replacement.
  temporary_name temporary_;
  descriptor file_;
  descriptor direct_;
  bool synced_ = false;
};

}  // namespace hostlink::detail
