#pragma once

#include <hostlink/array_ref.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/parsing.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

/// An array that is not empty, which a file holds row-major and little-endian from `offset` on.
struct file_part {
  std::uint64_t offset;
  array_ref array;
  endpoint where;
  /// Whether the plan keeps its bytes, as it does a header's.
  bool is_plans_own = false;

  [[nodiscard]] std::uint64_t end() const { return offset + array.size_bytes(); }
  /// Whether memory has the array's bytes just as the file will.
  [[nodiscard]] bool is_verbatim_on_host() const;
};

/// What a new file will hold: parts in order, with zeros between them.
class file_plan {
 public:
  /// The offset is past the earlier parts, and aligned for the type. `name` is for errors.
  void add(std::uint64_t offset, const array_ref& array, std::string_view name);
  /// Appends a part that has been checked.
  void add(file_part part) { parts_.push_back(std::move(part)); }
  /// Appends some bytes, which the plan keeps.
  void add(std::string bytes);

  /// Asks for the checksum of some bytes, which are past those of earlier calls.
  void sum(std::uint64_t offset, std::uint64_t size, std::string name = {}) {
    summed_.push_back({offset, size, 0, std::move(name)});
  }
  /// Has the file end with a footer of its checksums, beyond `size()`.
  void end_with_checksums() { has_footer_ = true; }

  [[nodiscard]] std::span<const summed_range> summed() const { return summed_; }
  [[nodiscard]] bool has_footer() const { return has_footer_; }
  [[nodiscard]] std::uint64_t size() const { return parts_.empty() ? 0 : parts_.back().end(); }
  [[nodiscard]] std::span<const file_part> parts() const { return parts_; }
  [[nodiscard]] std::span<file_part> parts() { return parts_; }

  /// What the file holds from `begin` to `end`, which are aligned for every type.
  [[nodiscard]] std::vector<file_part> between(std::uint64_t begin, std::uint64_t end) const;

 private:
  std::vector<file_part> parts_;
  std::vector<std::shared_ptr<const std::string>> kept_;
  std::vector<summed_range> summed_;
  bool has_footer_ = false;
};

/// An array at `memory` that has the form of `like` in a file.
array_ref as_in_file(const array_ref& like, std::byte* memory);

}  // namespace hostlink::detail
