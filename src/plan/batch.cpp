// Batches of arrays.
#include "plan/batch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <ranges>
#include <string>

#include "array/overlap.hpp"
#include "array/row_index.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "memory/stable_range.hpp"

namespace hostlink::detail {
namespace {

void check_types(dtype dst, dtype src, bool convert) {
  if (dst == src || (convert && converts(src, dst))) return;
  throw type_error(
      text("The destination is {} and the source is {}{}", to_string(dst), to_string(src),
           converts(src, dst) ? ". Give convert=True in Python, or set the option convert in C++."
                              : ", and hostlink offers no conversion to that."));
}

void check_shapes(const array_ref& dst, const array_ref& src,
                  const std::optional<row_choice>& rows) {
  bool equal = dst.shape().size() == src.shape().size();
  for (std::size_t axis = 0; equal && axis < dst.shape().size(); ++axis) {
    equal = dst.shape()[axis] == src.shape()[axis] || (rows && axis == rows->axis);
  }
  if (equal) return;
  refuse(text("The destination has shape {} and the source has shape {}; they must be the same{}.",
              shape_text(dst.shape()), shape_text(src.shape()),
              rows ? text(" but for axis {}", rows->axis) : ""));
}

void check_pair(const array_ref& dst, const array_ref& src, const batch_options& options) {
  check_types(dst.type(), src.type(), options.convert);
  check_shapes(dst, src, options.rows);
  if (dst.read_only()) refuse("The destination is read-only.");
  if (dst.size() > 0 && !dst.is_row_major() && may_overlap_itself(dst)) {
    refuse(
        text("The destination's elements overlap one another: its shape is {} and its strides "
             "are {}.",
             shape_text(dst.shape()), shape_text(dst.strides())));
  }
}

endpoint classify_array(const array_ref& array, std::string_view name, batch& into) {
  const endpoint where = classify(array, name);
  into.held.touched.push_back(addresses_of(array));
  auto& files = into.held.files;
  const auto newest_first = std::views::reverse(files);
  if (array.in_file() &&
      std::ranges::find(newest_first, array_file::of(array)) == newest_first.end()) {
    files.push_back(array_file::of(array));
  }
  return where;
}

void add_segment(const array_ref& dst, const array_ref& src, const batch_options& options,
                 batch& into) {
  const std::optional<row_choice>& rows = options.rows;
  segment next{.dst = static_cast<std::byte*>(const_cast<void*>(dst.data())),
               .src = static_cast<const std::byte*>(src.data()),
               .bytes = dst.size_bytes(),
               .to = options.into_pageable ? endpoint{} : classify_array(dst, "destination", into),
               .from = classify_array(src, "source", into)};
  if (rows || !dst.is_row_major() || !src.is_row_major() || dst.byte_order() != src.byte_order() ||
      dst.type() != src.type()) {
    next.layout = std::make_shared<strided_layout>(pair_up(dst, src, rows));
  }
  if (src.in_file() && next.file()->has_checksums()) {
    const std::span hull = hull_of(src);
    const bool mirrored = !next.layout && next.to.kind == memory_kind::device;
    into.held.summed.push_back({next.file(), array_file::offset_of(hull.data()), hull.size(),
                                mirrored ? next.dst : nullptr, next.to.device});
  }
  append(into.segments, std::move(next));
}

/// Segments run in no particular order, so no destination may meet any other array.
/// `arrays` has each pair's destination and then its source.
void check_apart(std::span<const array_ref* const> arrays, const batch_options& options) {
  const auto written = [](std::size_t index) { return index % 2 == 0; };
  const auto name = [&](std::size_t index) {
    const char* role = written(index) ? "destination" : "source";
    if (!options.names.empty())
      return text("the {} of {}", role, excerpt(options.names[index / 2]));
    return arrays.size() > 2 ? text("{} {}", role, index / 2) : text("the {}", role);
  };
  std::optional<bool> rows_apart;
  const auto within_one_table = [&](std::size_t a, std::size_t b) {
    if (!options.rows || a / 2 != b / 2 || !same_view(*arrays[a], *arrays[b])) return false;
    const row_choice& rows = *options.rows;
    if (!rows_apart)
      rows_apart = !rows.dst.empty() && !rows.src.empty() && !share_a_row(rows.dst, rows.src);
    return *rows_apart;
  };
  for_each_overlap(arrays, written, [&](std::size_t a, std::size_t b) {
    if (within_one_table(a, b)) return;
    refuse(text("In memory, {} and {} overlap. Copy through a second array.", name(a), name(b)));
  });
}

/// Runs `action` for one of `count` pairs, and has a refusal say which.
template <class Action>
void naming_pair(std::size_t index, std::size_t count, const batch_options& options,
                 const Action& action) {
  try {
    action();
  } catch (const error& failure) {
    if (failure.code() != errc::invalid_argument || (options.names.empty() && count == 1)) throw;
    const std::string message =
        options.names.empty() ? text("In pair {}: {}", index, failure.what())
                              : text("For {}: {}", excerpt(options.names[index]), failure.what());
    if (dynamic_cast<const type_error*>(&failure) != nullptr) throw type_error(message);
    refuse(message);
  }
}

}  // namespace

void resources::check_reads() const {
  for (const auto& each : files) each->check_unchanged();
  for (const summed_read& each : summed) each.file->check_intact(each.offset, each.size);
}

void check_same_form(const array_ref& dst, const array_ref& src) {
  if (dst.type() != src.type()) {
    throw type_error(text("The destination is {} and the source is {}; they must be the same.",
                          to_string(dst.type()), to_string(src.type())));
  }
  check_shapes(dst, src, std::nullopt);
}

void check_partners(std::size_t destinations, std::size_t sources) {
  if (destinations == sources) return;
  refuse(text("There are {} destinations and {} sources; each needs a partner.", destinations,
              sources));
}

void check_destinations(std::span<const array_ref> dst, std::span<const array_ref> forms,
                        bool will_be_mapped) {
  check_partners(dst.size(), forms.size());
  std::vector<const array_ref*> in_memory(2 * dst.size());
  for (std::size_t index = 0; index < dst.size(); ++index) {
    naming_pair(index, dst.size(), {}, [&] {
      check_pair(dst[index], forms[index], {});
      if (dst[index].size() == 0) return;
      if (!will_be_mapped || !is_unmapped(addresses_of(dst[index]))) {
        classify(dst[index], "destination");
      }
      in_memory[2 * index] = &dst[index];
    });
  }
  check_apart(in_memory, {});
}

batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 const batch_options& options) {
  check_partners(dst.size(), src.size());
  batch result;
  std::vector<const array_ref*> in_memory(2 * dst.size());
  for (std::size_t index = 0; index < dst.size(); ++index) {
    naming_pair(index, dst.size(), options, [&] {
      check_pair(dst[index], src[index], options);
      if (dst[index].size() == 0 || (options.rows && options.rows->count == 0)) return;
      add_segment(dst[index], src[index], options, result);
      in_memory[2 * index] = &dst[index];
      if (!src[index].in_file()) in_memory[(2 * index) + 1] = &src[index];
    });
  }
  check_apart(in_memory, options);
  return result;
}

}  // namespace hostlink::detail
