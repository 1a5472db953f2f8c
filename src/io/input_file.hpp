#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "array/array_file.hpp"
#include "base/descriptor.hpp"
#include "io/parsing.hpp"
#include "io/read_checks.hpp"

namespace hostlink::detail {

/// A file that is read, from the page cache where it is there and otherwise past it.
///
/// Files keep their descriptors up to a share of the process's limit. Beyond that, each read opens
/// the path again, and throws unless it still leads to the same file.
class input_file final : public array_file {
 public:
  /// `direct` is that of `open_options`. A file that `may_grow` is never taken to have changed.
  input_file(std::filesystem::path path, std::optional<bool> direct, bool may_grow = false);
  ~input_file() override;

  [[nodiscard]] const std::filesystem::path& path() const override { return path_; }
  [[nodiscard]] const descriptor& opened() const override { return buffered_; }
  [[nodiscard]] std::uint64_t size() const { return opened_.st_size; }

  /// The file as a parser sees it. It must outlive the result.
  [[nodiscard]] file_bytes bytes() const;
  /// The whole of a small file, such as an index.
  [[nodiscard]] std::string contents(std::uint64_t limit = max_header_bytes) const;
  void read(std::uint64_t offset, std::span<std::byte> dst) const override;
  [[nodiscard]] bool reads_directly(std::uint64_t offset) const override;
  void check_unchanged() const override;

  /// Has reads checked against these ranges from now on. Call it before the file is shared.
  void expect(std::vector<summed_range> ranges);
  [[nodiscard]] bool has_checksums() const override { return checks_ != nullptr; }
  void check_intact(std::uint64_t offset, std::uint64_t size) const override;
  [[nodiscard]] std::shared_ptr<const void> leave_unsummed(std::uint64_t offset,
                                                           std::uint64_t size) const override {
    return checks_ ? checks_->leave_unsummed(offset, size) : nullptr;
  }
  void note_sum(std::uint64_t offset, std::uint32_t crc) const override {
    checks_->note_sum(offset, crc);
  }
  /// Null for a file with no checksums.
  [[nodiscard]] read_checks* checks() const { return checks_.get(); }

 private:
  [[nodiscard]] descriptor reopened() const;
  void prepare_direct() const;
  /// Returns how many bytes it has read, which may be none.
  std::size_t read_directly(std::uint64_t offset, std::span<std::byte> dst) const;

  std::filesystem::path path_;
  descriptor buffered_;
  std::filesystem::path whole_path_;  // Set where `buffered_` is empty.
  struct stat opened_;
  bool always_direct_;
  bool may_grow_;
  std::unique_ptr<read_checks> checks_;

  // Made on the first large read.
  mutable std::once_flag prepared_;
  mutable std::atomic<bool> direct_works_;
  mutable descriptor direct_;
  /// Never touched. It only lets `mincore` say what is cached.
  mutable std::byte* map_ = nullptr;
};

}  // namespace hostlink::detail
