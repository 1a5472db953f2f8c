#include "store/joined_entries.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "array/array_file.hpp"
#include "store/stored_values.hpp"

namespace hostlink::detail {
namespace {

class joined_file final : public array_file {
 public:
  joined_file(std::span<const array_ref> entries, std::size_t rows) : rows_(rows) {
    for (const array_ref& each : entries) {
      parts_.push_back({of(each), offset_of(each.data()), row_bytes_, each.size_bytes() / rows});
      row_bytes_ += parts_.back().row_bytes;
      files_.insert(of(each).get());
    }
  }

  [[nodiscard]] std::size_t size() const { return rows_ * row_bytes_; }

  [[nodiscard]] const std::filesystem::path& path() const override {
    return parts_.front().file->path();
  }
  [[nodiscard]] const descriptor& opened() const override { return none_; }
  [[nodiscard]] bool reads_directly(std::uint64_t /*offset*/) const override { return false; }
  void check_unchanged() const override {
    for (const array_file* each : files_) each->check_unchanged();
  }

  void read(std::uint64_t offset, std::span<std::byte> dst) const override {
    while (!dst.empty() && offset < size()) {
      const std::size_t column = offset % row_bytes_;
      const part& in = *std::prev(std::ranges::upper_bound(parts_, column, {}, &part::column));
      const std::size_t skipped = column - in.column;
      const std::size_t count = std::min(dst.size(), in.row_bytes - skipped);
      in.file->read(in.offset + (offset / row_bytes_ * in.row_bytes) + skipped, dst.first(count));
      offset += count;
      dst = dst.subspan(count);
    }
  }

 private:
  struct part {
    std::shared_ptr<const array_file> file;
    std::uint64_t offset;
    /// Where its bytes begin in each row of the whole.
    std::size_t column;
    std::size_t row_bytes;
  };

  std::size_t rows_;
  std::size_t row_bytes_ = 0;
  std::vector<part> parts_;
  std::set<const array_file*> files_;
  descriptor none_;
};

}  // namespace

std::optional<array_ref> joined_entries(std::span<const array_ref> entries, std::size_t rows) {
  std::vector<array_ref> plain;
  for (const array_ref& each : entries) {
    const array_ref& entry = plain.emplace_back(unwrapped(each));
    if (!entry.in_file() || stored_values::under(entry) != nullptr || !entry.is_row_major() ||
        entry.byte_order() != std::endian::native || array_file::of(entry)->has_checksums() ||
        entry.size() == 0 || rows == 0 || entry.size_bytes() % rows != 0) {
      return std::nullopt;
    }
  }
  if (plain.empty()) return std::nullopt;
  const auto file = std::make_shared<joined_file>(plain, rows);
  const array_ref form(static_cast<const void*>(nullptr), dtype::uint8,
                       {static_cast<std::int64_t>(file->size())});
  return array_file::place(form, file, 0);
}

}  // namespace hostlink::detail
