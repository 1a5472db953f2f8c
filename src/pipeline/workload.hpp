#pragma once

#include <hostlink/hints.hpp>
#include <hostlink/pipeline.hpp>

#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace hostlink::detail {

/// One call's operands, checked, and where each chunk's rows are.
class workload {
 public:
  /// Throws if the operands cannot be run with these options. Nothing has been started by then.
  workload(std::span<const operand> operands, const pipeline_options& options, int device);

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t uploaded_row_bytes() const { return uploaded_row_bytes_; }
  [[nodiscard]] std::size_t downloaded_row_bytes() const { return downloaded_row_bytes_; }
  /// Whether any copy goes through a lane.
  [[nodiscard]] bool staged() const { return staged_; }
  /// The addresses that uploads or the body touch, which is before any download.
  [[nodiscard]] std::vector<address_range> early_ranges() const;
  [[nodiscard]] std::vector<address_range> written_ranges() const;
  [[nodiscard]] std::vector<address_range> all_ranges() const;

  /// The most device memory that a chunk of `rows` takes.
  [[nodiscard]] std::size_t chunk_bytes(std::size_t rows) const { return bytes_of(rows, true); }
  /// How much of that is in the ring, and not managed memory.
  [[nodiscard]] std::size_t ring_bytes(std::size_t rows) const { return bytes_of(rows, false); }
  /// The most rows whose chunk fits in `bytes`.
  [[nodiscard]] std::size_t rows_within(std::size_t bytes) const;

  struct copies {
    std::vector<array_ref> dst;
    std::vector<array_ref> src;
    std::vector<memory_range> migrated;  ///< Managed memory, which moves itself.
    std::size_t bytes = 0;
  };
  struct chunk_parts {
    std::vector<array_ref> arguments;  ///< For the body.
    copies uploads;
    copies downloads;
  };
  [[nodiscard]] chunk chunk_at(std::size_t offset, std::size_t size) const;
  /// Lays a chunk out in `memory`, which holds `ring_bytes(rows.size)`.
  [[nodiscard]] chunk_parts lay_out(const chunk& rows, std::byte* memory) const;

 private:
  struct column : operand {
    std::size_t row_bytes = 0;
    /// Where the body reaches the array itself, with no copy; otherwise null.
    const std::byte* in_place = nullptr;
    bool migrates = false;
  };
  void place(column& each, std::size_t index, const pipeline_options& options, int device);
  void check_apart() const;
  [[nodiscard]] std::vector<address_range> ranges_where(bool (*wanted)(const column&)) const;
  [[nodiscard]] std::size_t bytes_of(std::size_t rows, bool with_managed) const;
  [[nodiscard]] memory_range left_behind(const column& each, const chunk& rows) const;

  std::vector<column> columns_;
  std::size_t rows_ = 0;
  std::size_t halo_ = 0;
  std::size_t uploaded_row_bytes_ = 0;
  std::size_t downloaded_row_bytes_ = 0;
  bool staged_ = false;
};

}  // namespace hostlink::detail
