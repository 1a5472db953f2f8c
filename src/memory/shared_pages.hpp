#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace hostlink::detail {

/// Owns one map of a `memfd`, which has no name in any file system, and so outlives no process.
class shared_pages {
 public:
  /// Makes new memory, from `node` and on huge pages where the system allows.
  shared_pages(std::size_t bytes, int node);
  /// Maps that of another `shared_pages`, in this process or another.
  explicit shared_pages(std::string_view handle);
  shared_pages(const shared_pages&) = delete;
  shared_pages& operator=(const shared_pages&) = delete;
  ~shared_pages();

  [[nodiscard]] std::span<std::byte> bytes() const { return map_.first(size_); }
  [[nodiscard]] std::string handle() const;

 private:
  bool create(unsigned flags, std::size_t granule);
  bool map(std::size_t length);

  std::string name_;  // The memfd's, which holds its size and tells it from every other.
  descriptor file_;
  std::size_t size_ = 0;
  std::span<std::byte> map_;
};

}  // namespace hostlink::detail
