// The account of pinned bytes against the limit.
#pragma once

#include <hostlink/error.hpp>

#include <cstddef>
#include <optional>
#include <string_view>

namespace hostlink::detail {

enum class pinned_use { pool, registered, staging };

/// A share of the pinned limit, returned on destruction. Part of the limit is set aside for
/// staging, so that a full pool cannot slow copies down. Thread-safe.
class pinned_claim {
 public:
  /// Empty if `bytes` more would pass the limit.
  static std::optional<pinned_claim> take(pinned_use use, std::size_t bytes);

  pinned_claim(pinned_claim&& other) noexcept;
  pinned_claim& operator=(pinned_claim&&) = delete;
  ~pinned_claim();

  [[nodiscard]] pinned_use use() const { return use_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  pinned_claim(pinned_use use, std::size_t bytes) : use_(use), bytes_(bytes) {}

  pinned_use use_;
  std::size_t bytes_;
};

std::size_t claimed_bytes(pinned_use use);

/// The most that the pool and registrations may hold together.
std::size_t caller_limit();

/// The size of one lane under the current limit; 0 if the limit leaves no room for lanes.
std::size_t lane_allowance();

error over_limit_error(std::size_t bytes);
error pinning_refused_error(std::size_t bytes, std::string_view cause, int cuda_status);

}  // namespace hostlink::detail
