#pragma once

#include <hostlink/pinned_buffer.hpp>
#include <hostlink/stream.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "memory/host_pages.hpp"
#include "saving/file_plan.hpp"

namespace hostlink::detail {

/// Gives one thread the bytes of planned files, a window at a time. It copies in streams of its
/// own, so nothing may be writing the arrays.
class window_reader {
 public:
  /// Arrays on the host are copied in a stream of `device`.
  explicit window_reader(int device) : device_(device) {}

  /// At most `tuning::write_window_bytes`, which last until the next call. If they are to be
  /// `aligned`, they begin at a block's edge in memory.
  std::span<const std::byte> read(const file_plan& file, std::uint64_t begin, std::uint64_t end,
                                  bool aligned);
  /// Whether a result of `read` is a copy, and not the memory of the file's arrays.
  [[nodiscard]] bool owns(std::span<const std::byte> window) const {
    return window.data() == last_buffer_;
  }
  std::span<const std::byte> own_copy_of(std::span<const std::byte> window);

 private:
  std::byte* buffer(bool for_device);
  stream_ref stream_on(int device);

  int device_;
  std::map<int, stream> streams_;
  /// Empty if the pinned limit has no room.
  std::optional<pinned_buffer<std::byte>> pinned_;
  std::optional<host_pages> pageable_;
  std::byte* last_buffer_ = nullptr;
};

}  // namespace hostlink::detail
