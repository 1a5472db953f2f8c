#include "pipeline/workload.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <string>

#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "driver/driver.hpp"
#include "memory/advice.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t alignment = 256;

std::string name_of(const operand& each, std::size_t index) {
  constexpr std::array uses{"an input", "an output", "an in-out"};
  return text("array {} ({})", index, uses.at(static_cast<std::size_t>(each.use)));
}

std::string_view kind_text(const array_ref& array, endpoint where, bool plain) {
  if (array.in_file()) return "in a file";
  return plain ? to_string(where.kind) : "strided or byte-swapped";
}

array_ref at(const std::byte* data, bool writable, const array_ref& like, std::size_t rows) {
  array_ref::extents shape(like.shape().begin(), like.shape().end());
  shape[0] = static_cast<std::int64_t>(rows);
  if (!writable) return {data, like.type(), std::move(shape)};
  return {const_cast<std::byte*>(data), like.type(), std::move(shape)};
}

array_ref some_rows(const array_ref& whole, std::size_t first, std::size_t rows) {
  return whole.slice(0, static_cast<std::int64_t>(first), static_cast<std::int64_t>(first + rows));
}

void add(workload::copies& list, array_ref dst, array_ref src) {
  list.bytes += dst.size_bytes();
  list.dst.push_back(std::move(dst));
  list.src.push_back(std::move(src));
}

void add(workload::copies& list, memory_range migrated) {
  list.bytes += migrated.bytes;
  if (migrated.bytes > 0) list.migrated.push_back(migrated);
}

}  // namespace

operand rows_of(const void* data, std::size_t elements, std::size_t element_bytes,
                std::size_t row_width, operand_use use) {
  if (row_width == 0 || elements % row_width != 0) {
    refuse(text("{} elements are not a whole number of rows of {}.", elements,
                static_cast<std::int64_t>(row_width)));
  }
  const auto rows = static_cast<std::int64_t>(elements / row_width);
  const auto row_bytes = static_cast<std::int64_t>(row_width * element_bytes);
  return {{const_cast<void*>(data), dtype::uint8, {rows, row_bytes}}, use};
}

workload::workload(std::span<const operand> operands, const pipeline_options& options, int device) {
  if (operands.empty()) refuse("A pipeline needs at least one input, output or in-out.");
  for (const operand& each : operands) {
    const std::size_t index = columns_.size();
    if (each.array.shape().empty()) {
      refuse(text("In a pipeline, {} has no dimensions, and so no rows.", name_of(each, index)));
    }
    const auto rows = static_cast<std::size_t>(each.array.shape()[0]);
    if (index > 0 && rows != rows_) {
      refuse(text("The row counts differ: {} has {}, and {} has {}.", name_of(operands[0], 0),
                  rows_, name_of(each, index), rows));
    }
    rows_ = rows;
    columns_.push_back({each});
    place(columns_.back(), index, options, device);
  }
  halo_ = std::min(options.halo, rows_);
  check_apart();

  const std::size_t least_rows = std::min(rows_, options.chunk_rows.value_or(1));
  if (least_rows > 0 && chunk_bytes(least_rows) > options.device_budget) {
    refuse(text(
        "The device budget of {} bytes is too small for a chunk of {} row{}, which needs "
        "{} with its halos and alignment.",
        options.device_budget, least_rows, least_rows == 1 ? "" : "s", chunk_bytes(least_rows)));
  }
}

void workload::place(column& each, std::size_t index, const pipeline_options& options, int device) {
  const array_ref& array = each.array;
  const std::string name = name_of(each, index);
  if (each.use != operand_use::in && array.read_only())
    refuse(text("The pipeline's {} is read-only.", name));
  if (array.size() == 0) return;
  if (each.use != operand_use::in && may_overlap_itself(array)) {
    refuse(text("The elements of {} overlap one another.", name));
  }
  each.row_bytes = array.size_bytes() / rows_;
  const endpoint where = classify(array, name);
  const bool plain = array.is_row_major() && array.byte_order() == std::endian::native;

  if (plain && where.kind == memory_kind::device && where.device == device) {
    each.in_place = static_cast<const std::byte*>(array.data());
  } else if (plain && where.kind == memory_kind::managed && takes_hints(device, where.kind)) {
    each.in_place = static_cast<const std::byte*>(array.data());
    each.migrates = true;
    uploaded_row_bytes_ += each.row_bytes;
    downloaded_row_bytes_ += each.row_bytes;
  } else if (options.zero_copy) {
    if (!plain || where.kind != memory_kind::pinned) {
      refuse(
          text("Zero-copy needs contiguous pinned memory, and {} is {}. Allocate it pinned, pin "
               "it, or turn zero-copy off.",
               name, kind_text(array, where, plain)));
    }
    each.in_place = static_cast<std::byte*>(driver::get().mapped_address(device, array.data()));
  } else {
    if (each.use != operand_use::out) uploaded_row_bytes_ += each.row_bytes;
    if (each.use != operand_use::in) downloaded_row_bytes_ += each.row_bytes;
    staged_ = staged_ || where.kind == memory_kind::pageable || (where.on_host() && !plain);
  }
}

void workload::check_apart() const {
  for (std::size_t a = 0; a < columns_.size(); ++a) {
    for (std::size_t b = a + 1; b < columns_.size(); ++b) {
      const column& first = columns_[a];
      const column& second = columns_[b];
      if (first.row_bytes == 0 || second.row_bytes == 0) continue;
      if (first.use == operand_use::in && second.use == operand_use::in) continue;
      if (may_overlap(first.array, second.array)) {
        refuse(
            text("In memory, {} and {} overlap. To change an array in place, give it once, as "
                 "an in-out.",
                 name_of(first, a), name_of(second, b)));
      }
    }
  }
}

std::vector<address_range> workload::ranges_where(bool (*wanted)(const column&)) const {
  std::vector<address_range> ranges;
  for (const column& each : columns_) {
    if (wanted(each) && each.row_bytes > 0) ranges.push_back(addresses_of(each.array));
  }
  return ranges;
}

std::vector<address_range> workload::early_ranges() const {
  return ranges_where(
      [](const column& each) { return each.use != operand_use::out || each.in_place != nullptr; });
}

std::vector<address_range> workload::written_ranges() const {
  return ranges_where([](const column& each) { return each.use != operand_use::in; });
}

std::vector<address_range> workload::all_ranges() const {
  return ranges_where([](const column&) { return true; });
}

std::size_t workload::bytes_of(std::size_t rows, bool with_managed) const {
  std::size_t total = 0;
  for (const column& each : columns_) {
    if (each.in_place != nullptr && !(each.migrates && with_managed)) continue;
    const std::size_t held =
        std::min(rows_, each.use == operand_use::in ? rows + (2 * halo_) : rows);
    total += round_up(held * each.row_bytes, alignment);
  }
  return total;
}

std::size_t workload::rows_within(std::size_t bytes) const {
  std::size_t fits = 0;
  for (std::size_t step = std::bit_ceil(rows_); step > 0; step /= 2) {
    if (fits + step <= rows_ && chunk_bytes(fits + step) <= bytes) fits += step;
  }
  return fits;
}

chunk workload::chunk_at(std::size_t offset, std::size_t size) const {
  return {offset, size, std::min(halo_, offset), std::min(halo_, rows_ - offset - size)};
}

/// What no later chunk needs and no earlier one has evicted, in the units that the driver moves.
memory_range workload::left_behind(const column& each, const chunk& rows) const {
  const auto needed_from = [&](std::size_t row) -> std::size_t {
    if (row == rows_) return rows_ * each.row_bytes;
    const std::size_t offset =
        (row - (each.use == operand_use::in ? std::min(halo_, row) : 0)) * each.row_bytes;
    return offset - std::min(offset, (address_of(each.in_place) + offset) % huge_page_bytes);
  };
  const std::size_t first = needed_from(rows.offset);
  return {each.in_place + first, needed_from(rows.offset + rows.size) - first};
}

workload::chunk_parts workload::lay_out(const chunk& rows, std::byte* memory) const {
  chunk_parts parts;
  for (const column& each : columns_) {
    const bool input = each.use == operand_use::in;
    const std::size_t first = rows.offset - (input ? rows.halo_before : 0);
    const std::size_t count = rows.size + (input ? rows.halo_before + rows.halo_after : 0);
    if (each.in_place != nullptr) {
      const std::byte* start = each.in_place + (first * each.row_bytes);
      parts.arguments.push_back(at(start, !input, each.array, count));
      if (each.migrates) {
        add(parts.uploads, {start, count * each.row_bytes});
        add(parts.downloads, left_behind(each, rows));
      }
      continue;
    }
    const array_ref& on_device = parts.arguments.emplace_back(at(memory, true, each.array, count));
    memory += round_up(count * each.row_bytes, alignment);
    if (each.use != operand_use::out)
      add(parts.uploads, on_device, some_rows(each.array, first, count));
    if (!input) add(parts.downloads, some_rows(each.array, first, count), on_device);
  }
  return parts;
}

}  // namespace hostlink::detail
