// How a row cache's device memory is divided.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/row_work.hpp"
#include "row_cache/row_source.hpp"

namespace hostlink::detail {

/// The arrays whose rows are alike enough to share slots.
struct pool_shape {
  std::size_t row_bytes = 0;
  bool is_packed = false;
  bool keeps = false;
  std::size_t slot_bytes = 0;
  std::uint32_t rows = 0;
};

/// Gives each pool about the same share of its rows.
std::vector<std::uint32_t> slots_within(std::span<const pool_shape> pools, std::size_t capacity);

class cache_layout {
 public:
  struct array_place {
    std::size_t pool = 0;
    std::uint32_t first_in_pool = 0;
    codec::row_origin* origin = nullptr;
    std::uint64_t* blocks = nullptr;
  };

  cache_layout(std::span<const row_source> sources, std::size_t capacity);

  [[nodiscard]] std::size_t slot_bytes() const;
  [[nodiscard]] std::size_t table_bytes() { return lay_tables(nullptr); }
  /// Gives every member below its addresses. The tables begin as zeros.
  void place(std::byte* slots, std::byte* tables);

  std::vector<pool_shape> shapes;
  std::vector<codec::row_pool> pools;
  std::vector<array_place> arrays;
  codec::row_task* tasks = nullptr;

 private:
  std::size_t lay_tables(std::byte* start);

  std::vector<std::size_t> block_counts_;
};

}  // namespace hostlink::detail
