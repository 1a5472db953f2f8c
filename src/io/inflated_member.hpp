#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/input_file.hpp"
#include "io/zip.hpp"

namespace hostlink::detail {

/// A deflated member of a zip archive. Deflate can be read only from its start, so the member is
/// inflated once, checked, and held in host memory from then on.
class inflated_member final : public array_file {
 public:
  inflated_member(std::shared_ptr<const input_file> archive, zip_member member)
      : archive_(std::move(archive)), member_(std::move(member)) {}

  [[nodiscard]] const std::filesystem::path& path() const override { return archive_->path(); }
  [[nodiscard]] const descriptor& opened() const override { return none_; }
  void read(std::uint64_t offset, std::span<std::byte> dst) const override;
  [[nodiscard]] bool reads_directly(std::uint64_t /*offset*/) const override { return false; }
  void check_unchanged() const override { archive_->check_unchanged(); }

  [[nodiscard]] std::uint64_t size() const { return member_.size; }
  /// Does nothing the second time. The first read does it too.
  void inflate() const;

 private:
  std::shared_ptr<const input_file> archive_;
  zip_member member_;
  descriptor none_;
  mutable std::mutex inflating_;
  mutable std::atomic<bool> inflated_{false};
  mutable std::vector<std::string> pieces_;
};

}  // namespace hostlink::detail
