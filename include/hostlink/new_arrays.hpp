// Copies into new arrays, which are row-major and in the host's byte order. Each blocks until the
// bytes have arrived. Thread-safe.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device_array.hpp>
#include <hostlink/stream.hpp>

#include <optional>

namespace hostlink {

struct to_device_options {
  /// Defaults to `stream`'s device.
  std::optional<int> device = std::nullopt;
  /// Converts to this, as `copy` can.
  std::optional<dtype> type = std::nullopt;
  stream_ref stream = {};
  device_allocator allocator = nullptr;
};

struct to_host_options {
  std::optional<dtype> type = std::nullopt;
  stream_ref stream = {};
};

[[nodiscard]] HOSTLINK_API device_array to_device(const array_ref& source,
                                                  const to_device_options& options = {});
[[nodiscard]] HOSTLINK_API host_array to_host(const array_ref& source,
                                              const to_host_options& options = {});

}  // namespace hostlink
