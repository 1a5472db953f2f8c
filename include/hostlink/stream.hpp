#pragma once

#include <hostlink/api.hpp>

#include <optional>

namespace hostlink {

class event;

namespace detail {

class driver;

/// The values of `cudaStreamLegacy` and `cudaStreamPerThread`.
enum class default_stream { legacy = 1, per_thread = 2 };

inline CUstream_st* handle_of(default_stream which) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<CUstream_st*>(static_cast<long>(which));
}

}  // namespace detail

// What stream 0 means depends on the caller's compile flags, so it is settled at the call site.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define HOSTLINK_DETAIL_STREAM_0 ::hostlink::detail::default_stream::per_thread
#else
#define HOSTLINK_DETAIL_STREAM_0 ::hostlink::detail::default_stream::legacy
#endif

/// A stream that someone else owns. Converts from and to `cudaStream_t`. Thread-safe.
class HOSTLINK_API stream_ref {
 public:
  stream_ref(CUstream_st* handle = nullptr,
             detail::default_stream stream_0 = HOSTLINK_DETAIL_STREAM_0) noexcept
      : handle_(handle != nullptr ? handle : detail::handle_of(stream_0)) {}

  [[nodiscard]] CUstream_st* get() const noexcept { return handle_; }
  operator CUstream_st*() const noexcept { return handle_; }

  /// Each device has a stream 0, and that of the calling thread's current device is meant. The
  /// result means that of `device` instead. Any other stream has its own device, and stays as it
  /// is.
  [[nodiscard]] stream_ref on(int device) const noexcept {
    stream_ref chosen = *this;
    chosen.stream_0_device_ = device;
    return chosen;
  }

  /// Later work in this stream waits for what `e` holds now. The host does not wait.
  void wait(const event& e) const;
  /// Later work in this stream waits for the work now in `other`. The host does not wait.
  void wait(stream_ref other) const;
  /// Blocks until the stream's work is done.
  void sync() const;
  /// Whether the stream's work is done. Does not block.
  [[nodiscard]] bool done() const;

 protected:
  CUstream_st* handle_;  // Null only in a `stream` that was moved from.

 private:
  friend class detail::driver;

  std::optional<int> stream_0_device_;
};

struct stream_options {
  /// As in CUDA: lower runs sooner, and a value outside the device's range is clamped to it.
  int priority = 0;
  /// Defaults to the calling thread's current device.
  std::optional<int> device = std::nullopt;
};

/// Owns a stream that does not synchronise with stream 0. Destroying it does not block, and its
/// work still completes.
class HOSTLINK_API stream : public stream_ref {
 public:
  explicit stream(const stream_options& options = {});
  stream(stream&& other) noexcept;
  stream& operator=(stream&& other) noexcept;
  ~stream();

  [[nodiscard]] int device() const noexcept { return device_; }
  /// The priority in force, after clamping.
  [[nodiscard]] int priority() const;

 private:
  int device_;
};

}  // namespace hostlink
