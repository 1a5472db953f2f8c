// Device memory that keeps its address while the GPU is given to others.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/device_buffer.hpp>
#include <hostlink/stored_array.hpp>
#include <hostlink/stream.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace hostlink {

namespace detail {
class stable_range;
}

/// Owns a range of device addresses, whose memory can be given back and mapped again. A graph or a
/// pointer into it is valid whenever it is mapped. Thread-safe.
///
/// Destroying it waits for the whole device, as destroying a `device_buffer` does. Legacy CUDA IPC
/// cannot share it.
class HOSTLINK_API stable_buffer {
 public:
  stable_buffer() noexcept;
  /// Starts mapped and uninitialised. Throws `unsupported` if the driver has no virtual memory.
  explicit stable_buffer(std::size_t bytes, const device_options& options = {});
  stable_buffer(stable_buffer&& other) noexcept;
  stable_buffer& operator=(stable_buffer&& other) noexcept;
  ~stable_buffer();

  [[nodiscard]] std::byte* data() const noexcept;
  [[nodiscard]] std::size_t size() const noexcept;
  /// The device memory that it has now, which is rounded up to the device's page size.
  [[nodiscard]] std::size_t mapped_bytes() const;

  /// Waits for the work in every stream of the device, and gives the memory back. Its values are
  /// lost. Until it is mapped again, a kernel that touches it faults, and hostlink's calls refuse
  /// it.
  void unmap();
  /// Gives memory, with undefined values, to whatever part has none. After a failure, such as
  /// `out_of_device_memory`, the buffer is as it was.
  void map();

 private:
  std::shared_ptr<detail::stable_range> range_;
};

/// Reads each stored array into its destination, and blocks until the bytes have arrived. Any part
/// of a stable buffer that a destination needs is mapped while the earlier arrays move. After a
/// failure, such as `out_of_device_memory`, those parts are unmapped again.
HOSTLINK_API void resume(std::span<const array_ref> into, std::span<const stored_array> from,
                         stream_ref stream = {});

}  // namespace hostlink
