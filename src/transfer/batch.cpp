#include "transfer/batch.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <string>

#include "array/geometry.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

[[noreturn]] void refuse(const std::string& message) {
  throw error(errc::invalid_argument, message);
}

/// One array of a batch, and the addresses that it lies among.
struct party {
  const array_ref* array;
  address_range hull;
  std::size_t index;
  bool written;
};

void check_pair(const array_ref& dst, const array_ref& src) {
  if (dst.type() != src.type()) {
    refuse(text("The destination is {} and the source is {}; they must be the same.",
                to_string(dst.type()), to_string(src.type())));
  }
  if (!std::ranges::equal(dst.shape(), src.shape())) {
    refuse(text("The destination has shape {} and the source has shape {}; they must be the same.",
                shape_text(dst.shape()), shape_text(src.shape())));
  }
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
  into.touched.push_back(addresses_of(array));
  return where;
}

void add_segment(const array_ref& dst, const array_ref& src, batch& into) {
  segment next{.dst = static_cast<std::byte*>(const_cast<void*>(dst.data())),
               .src = static_cast<const std::byte*>(src.data()),
               .bytes = dst.size_bytes(),
               .to = classify_array(dst, "destination", into),
               .from = classify_array(src, "source", into)};
  if (!is_row_major(dst) || !is_row_major(src) || dst.byte_order() != src.byte_order()) {
    // A file leads, so that it is read in order. Otherwise the device's end does, so that the copy
    // engine serves it wherever it has no gaps.
    const bool download = next.to.on_host() && !next.from.on_host();
    const strided_layout layout = pair_up(dst, src, src.in_file() || (download && !dst.in_file()));
    next.dst = layout.dst;
    next.src = layout.src;
    if (layout.dims > 0) next.layout = std::make_shared<strided_layout>(layout);
  }
  into.segments.push_back(std::move(next));
}

/// Segments run in no particular order, so no destination may meet any other array.
void check_apart(std::vector<party>& parties, bool several, std::span<const std::string> names) {
  std::erase_if(parties, [](const party& each) { return each.array->in_file(); });
  std::ranges::sort(parties, {}, [](const party& each) { return each.hull.begin; });
  const auto name = [&](const party& each) {
    const char* role = each.written ? "destination" : "source";
    if (!names.empty()) return text("the {} of \"{}\"", role, names[each.index]);
    return several ? text("{} {}", role, each.index) : text("the {}", role);
  };
  for (auto a = parties.begin(); a != parties.end(); ++a) {
    for (auto b = a + 1; b != parties.end() && b->hull.begin < a->hull.end; ++b) {
      if ((a->written || b->written) && may_overlap(*a->array, *b->array)) {
        refuse(
            text("In memory, {} and {} overlap. Copy through a second array.", name(*a), name(*b)));
      }
    }
  }
}

}  // namespace

batch make_batch(void* dst, const void* src, std::size_t bytes) {
  if (bytes == 0) return {};
  const address_range written = checked_range(dst, bytes, "destination");
  const address_range read = checked_range(src, bytes, "source");
  if (written.overlaps(read)) {
    refuse(
        text("The destination {} and the source {} overlap within the {} to copy. Copy through "
             "a second buffer.",
             static_cast<const void*>(dst), src, size_text(bytes)));
  }
  return {{{static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes,
            classify(dst, bytes, "destination"), classify(src, bytes, "source")}},
          {written, read}};
}

batch make_batch(std::span<const array_ref> dst, std::span<const array_ref> src,
                 std::span<const std::string> names) {
  if (dst.size() != src.size()) {
    refuse(text("There are {} destinations and {} sources; each needs a partner.", dst.size(),
                src.size()));
  }
  batch result;
  std::vector<party> parties;
  parties.reserve(2 * dst.size());
  for (std::size_t index = 0; index < dst.size(); ++index) {
    try {
      check_pair(dst[index], src[index]);
      if (dst[index].size() == 0) continue;
      add_segment(dst[index], src[index], result);
    } catch (const error& failure) {
      if (failure.code() != errc::invalid_argument) throw;
      if (!names.empty()) refuse(text("For \"{}\": {}", names[index], failure.what()));
      if (dst.size() == 1) throw;
      refuse(text("In pair {}: {}", index, failure.what()));
    }
    parties.push_back({&dst[index], result.touched.end()[-2], index, true});
    parties.push_back({&src[index], result.touched.back(), index, false});
  }
  check_apart(parties, dst.size() > 1, names);
  return result;
}

}  // namespace hostlink::detail
