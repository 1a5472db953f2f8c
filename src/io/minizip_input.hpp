#pragma once

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "io/parsing.hpp"

namespace hostlink::detail {

/// What a zip archive has in a 32-bit field whose value is in its zip64 field.
inline constexpr std::uint64_t zip_overflow = 0xFFFF'FFFF;

/// The archive as minizip reads it: a byte at a time, from the directory and a header in turn.
class minizip_input {
 public:
  explicit minizip_input(const file_bytes& file) : file_(file) {}

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zread_file = [](void* self, void*, void* to, uLong count) -> uLong {
      return static_cast<minizip_input*>(self)->read(static_cast<char*>(to), count);
    };
    table.ztell64_file = [](void* self, void*) -> ZPOS64_T {
      return static_cast<minizip_input*>(self)->position_;
    };
    table.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
      static_cast<minizip_input*>(self)->seek(offset, origin);
      return 0;
    };
    table.zclose_file = [](void*, void*) { return 0; };
    table.zerror_file = [](void*, void*) { return 1; };  // Asked only after a short read.
    return table;
  }

  /// Has the next seek go to `offset` if it is to `zip_overflow`.
  void redirect_overflow(std::uint64_t offset) { redirected_ = offset; }
  /// How much further than minizip believes that seek went, modulo 2^64.
  [[nodiscard]] std::uint64_t redirected_by() const { return redirected_by_; }

  /// Throws what a read threw, which could not pass through minizip.
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct window {
    std::uint64_t offset = 0;
    std::string bytes;
  };

  void seek(std::uint64_t offset, int origin) {
    if (origin == ZLIB_FILEFUNC_SEEK_SET) position_ = 0;
    if (origin == ZLIB_FILEFUNC_SEEK_END) position_ = file_.size;
    position_ += offset;
    if (!redirected_) return;
    redirected_by_ = position_ == zip_overflow ? *redirected_ - zip_overflow : 0;
    position_ += redirected_by_;
    redirected_.reset();
  }

  std::string_view next_bytes() {
    constexpr std::uint64_t window_bytes = 4096;
    const auto holds = [&](const window& each) {
      return position_ >= each.offset && position_ - each.offset < each.bytes.size();
    };
    if (!holds(windows_[0])) std::swap(windows_[0], windows_[1]);
    if (!holds(windows_[0])) {
      windows_[0] = {position_,
                     file_.read(position_, std::min(window_bytes, file_.size - position_))};
    }
    return std::string_view(windows_[0].bytes).substr(position_ - windows_[0].offset);
  }

  std::size_t read(char* to, std::size_t count) noexcept {
    std::size_t done = 0;
    try {
      while (done < count && position_ < file_.size) {
        const std::size_t copied = next_bytes().copy(to + done, count - done);
        done += copied;
        position_ += copied;
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    return done;
  }

  const file_bytes& file_;
  std::uint64_t position_ = 0;
  std::array<window, 2> windows_;  // The one that was used last is first.
  std::optional<std::uint64_t> redirected_;
  std::uint64_t redirected_by_ = 0;
  std::exception_ptr failure_;
};

}  // namespace hostlink::detail
