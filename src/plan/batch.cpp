// Batches of arrays.
#include "plan/batch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <string>

#include "array/row_index.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

/// One array of a batch, and the addresses that it lies among.
struct party {
  const array_ref* array;
  address_range hull;
  std::size_t index;
  bool written;
};

void check_types(dtype dst, dtype src, bool convert) {
  if (dst == src || (convert && converts(src, dst))) return;
  refuse(text("The destination is {} and the source is {}{}", to_string(dst), to_string(src),
              converts(src, dst) ? ". To convert, set the option convert."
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
  if (dst.in_file() && src.in_file()) {
    refuse("The source is in a file too. Copy it into memory first.");
  }
  if (dst.size() > 0 && !is_row_major(dst) && may_overlap_itself(dst)) {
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
  if (array.in_file() &&
      std::find(files.rbegin(), files.rend(), array_file::of(array)) == files.rend()) {
    files.push_back(array_file::of(array));
  }
  return where;
}

void add_segment(const array_ref& dst, const array_ref& src, const std::optional<row_choice>& rows,
                 batch& into) {
  segment next{.dst = static_cast<std::byte*>(const_cast<void*>(dst.data())),
               .src = static_cast<const std::byte*>(src.data()),
               .bytes = dst.size_bytes(),
               .to = classify_array(dst, "destination", into),
               .from = classify_array(src, "source", into)};
  if (rows || !is_row_major(dst) || !is_row_major(src) || dst.byte_order() != src.byte_order() ||
      dst.type() != src.type()) {
    next.layout = std::make_shared<strided_layout>(pair_up(dst, src, rows));
  }
  append(into.segments, std::move(next));
}

/// Segments run in no particular order, so no destination may meet any other array.
void check_apart(std::vector<party>& parties, bool several, const batch_options& options) {
  std::erase_if(parties, [](const party& each) { return each.array->in_file(); });
  std::ranges::sort(parties, {}, [](const party& each) { return each.hull.begin; });
  const auto name = [&](const party& each) {
    const char* role = each.written ? "destination" : "source";
    if (!options.names.empty()) return text("the {} of \"{}\"", role, options.names[each.index]);
    return several ? text("{} {}", role, each.index) : text("the {}", role);
  };
  std::optional<bool> rows_apart;
  const auto within_one_table = [&](const party& a, const party& b) {
    if (!options.rows || a.index != b.index || !same_view(*a.array, *b.array)) return false;
    const row_choice& rows = *options.rows;
    if (!rows_apart)
      rows_apart = !rows.dst.empty() && !rows.src.empty() && !share_a_row(rows.dst, rows.src);
    return *rows_apart;
  };
  for (auto a = parties.begin(); a != parties.end(); ++a) {
    for (auto b = a + 1; b != parties.end() && b->hull.begin < a->hull.end; ++b) {
      if ((a->written || b->written) && may_overlap(*a->array, *b->array) &&
          !within_one_table(*a, *b)) {
        refuse(
            text("In memory, {} and {} overlap. Copy through a second array.", name(*a), name(*b)));
      }
    }
  }
}

}  // namespace

void check_partners(std::size_t destinations, std::size_t sources) {
  if (destinations == sources) return;
  refuse(text("There are {} destinations and {} sources; each needs a partner.", destinations,
              sources));
}

batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 const batch_options& options) {
  check_partners(dst.size(), src.size());
  batch result;
  std::vector<party> parties;
  parties.reserve(2 * dst.size());
  for (std::size_t index = 0; index < dst.size(); ++index) {
    try {
      check_pair(dst[index], src[index], options);
      if (dst[index].size() == 0 || (options.rows && options.rows->count == 0)) continue;
      add_segment(dst[index], src[index], options.rows, result);
    } catch (const error& failure) {
      if (failure.code() != errc::invalid_argument) throw;
      if (!options.names.empty())
        refuse(text("For \"{}\": {}", options.names[index], failure.what()));
      if (dst.size() == 1) throw;
      refuse(text("In pair {}: {}", index, failure.what()));
    }
    parties.push_back({&dst[index], result.held.touched.end()[-2], index, true});
    parties.push_back({&src[index], result.held.touched.back(), index, false});
  }
  check_apart(parties, dst.size() > 1, options);
  return result;
}

}  // namespace hostlink::detail
