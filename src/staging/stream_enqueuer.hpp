#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "array/strided.hpp"
#include "driver/driver.hpp"
#include "memory/classify.hpp"
#include "memory/kernel_table.hpp"
#include "staging/method.hpp"

namespace hostlink::detail {

/// Enqueues the device's share of one transfer, each part by the method that suits it. Blocks are
/// collected until `flush`, since each call into the driver costs as much as moving 100 KiB.
class stream_enqueuer {
 public:
  /// `tables` holds the indices that layouts point to, and takes any tables that are needed here.
  stream_enqueuer(bound_stream stream, method_policy policy, bool captured, table_list& tables)
      : stream_(stream), captured_(captured), policy_(policy), tables_(tables) {}

  /// An enqueuer for another stream's share of the same transfer.
  [[nodiscard]] stream_enqueuer in(bound_stream other) const {
    return {other, policy_, captured_, tables_};
  }

  [[nodiscard]] bound_stream stream() const { return stream_; }

  void add(block_move block, endpoint to, endpoint from);
  void add(const strided_part& part, endpoint to, endpoint from);
  void flush();

  /// Once the stream is idle, throws if a kernel met an integer that did not fit.
  void check_fit();

 private:
  /// What is added to an address in an allocation to get the one that a kernel uses.
  struct mapping {
    std::uintptr_t allocation = 0;
    std::int64_t shift = 0;
  };

  std::int64_t shift_for(endpoint end, mapping& known) const;
  kernel_table& add_table(std::size_t bytes);
  void place_last();
  void launch(strided_part part, endpoint to, endpoint from);
  void launch_small_blocks();
  void copy_blocks(std::span<const block_move> blocks) const;
  const std::int64_t* on_device(const std::int64_t* index);

  bound_stream stream_;
  bool captured_;
  method_policy policy_;
  table_list& tables_;
  std::vector<std::pair<conversion, kernel_table*>> reports_;

  // The newest block, which the next may continue.
  block_move last_{};
  endpoint last_to_;
  endpoint last_from_;
  mapping dst_mapping_;
  mapping src_mapping_;

  std::vector<block_move> for_engine_;
  std::vector<block_move> for_kernel_;
  std::pair<std::int64_t, std::int64_t> kernel_shifts_;
  std::optional<side> kernel_host_end_;
  bool kernel_needed_ = false;  // The list has a pageable end.
};

}  // namespace hostlink::detail
