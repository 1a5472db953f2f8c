#pragma once

#include <cstddef>
#include <cstdint>

namespace hostlink::detail {

/// One file, opened for GPUDirect Storage. Thread-safe.
class storage_reader {
 public:
  storage_reader() = default;
  storage_reader(const storage_reader&) = delete;
  storage_reader& operator=(const storage_reader&) = delete;
  virtual ~storage_reader() = default;

  /// Blocks, outside any stream, until device memory has the bytes. Returns how many, which is 0
  /// at the end of the file. Throws `file_error`.
  virtual std::size_t read(void* dst, std::uint64_t offset, std::size_t bytes) = 0;
};

}  // namespace hostlink::detail
