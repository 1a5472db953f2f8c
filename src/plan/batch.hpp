#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/copy.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "array/geometry.hpp"
#include "base/bytes.hpp"
#include "memory/in_flight.hpp"
#include "memory/kernel_table.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// What is read of a file that has checksums.
struct summed_read {
  const array_file* file = nullptr;
  std::uint64_t offset = 0;
  std::size_t size = 0;
  /// Where the bytes arrive on `device`. Null unless they arrive there all, and as they are.
  const std::byte* copy = nullptr;
  int device = 0;
};

/// What a batch's segments refer to.
struct resources {
  std::vector<address_range> touched{};
  table_list tables{};
  std::vector<std::shared_ptr<const array_file>> files{};
  std::vector<memory_owner> owners{};
  std::vector<summed_read> summed{};

  /// Throws unless the bytes that were read are those that the files were written with.
  void check_reads() const;
};

/// A caller's arguments, checked and classified. Nothing has been written yet.
struct batch {
  segment_list segments;  ///< None of them is empty.
  resources held{};
  /// Set to the size of all segments if they are contiguous, in memory, and have ends of the same
  /// kinds and devices. They then share a route, which spares the planner a look at each.
  std::optional<std::size_t> alike_bytes = std::nullopt;

  /// Segments for which `survey` gives the same context as for all.
  [[nodiscard]] std::span<const segment> sample() const {
    return std::span(segments).first(std::min(segments.size(), alike_bytes ? 2 : SIZE_MAX));
  }
};

struct batch_options {
  bool convert = false;
  /// What errors call the pairs, if not their numbers.
  std::span<const std::string> names = {};
  /// Copies only these rows of each pair.
  std::optional<row_choice> rows = std::nullopt;
  /// Takes the destinations for pageable memory, so that the driver is not asked.
  bool into_pageable = false;
};

/// Checks and classifies one range, which is not empty. Allocates nothing.
segment make_segment(void* dst, const void* src, std::size_t bytes);

batch make_batch(const segment& only);
batch make_batch(std::span<const hostlink::segment> segments);
batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 const batch_options& options = {});

/// What `make_batch` would check of the destinations, for sources that are in no memory.
void check_destinations(std::span<const array_ref> dst, std::span<const array_ref> forms,
                        bool will_be_mapped = false);

/// Throws unless the arrays have the same type and shape.
void check_same_form(const array_ref& dst, const array_ref& src);

/// Throws unless there are as many of each.
void check_partners(std::size_t destinations, std::size_t sources);

}  // namespace hostlink::detail
