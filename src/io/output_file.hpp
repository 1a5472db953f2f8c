#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "array/array_file.hpp"
#include "base/descriptor.hpp"

namespace hostlink::detail {

/// A file that is written: in place, or as a replacement that nobody sees until it is whole.
class output_file final : public array_file {
 public:
  explicit output_file(std::filesystem::path path);
  /// A replacement of `bytes`. If `path` is a symbolic link, its target is what is replaced.
  output_file(std::filesystem::path path, std::uint64_t bytes);

  /// Closes the file. A replacement is synced first, and then takes the old file's place.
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

  void create_replacement();
  [[nodiscard]] std::filesystem::path new_name() const;

  std::filesystem::path path_;
  std::filesystem::path replaced_;  // Empty when writing in place.
  temporary_name temporary_;
  descriptor file_;
};

}  // namespace hostlink::detail
